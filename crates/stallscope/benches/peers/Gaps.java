/** As `workload gaps SECONDS`, under 30 frames. */
public class Gaps {
    static long watchClock(int depth, long nanoseconds) {
        if (depth > 0) return watchClock(depth - 1, nanoseconds);
        long taken = 0, last = System.nanoTime();
        for (long end = last + nanoseconds, now; last < end; last = now) {
            now = System.nanoTime();
            if (now - last > 1000) taken += now - last;
        }
        return taken;
    }

    public static void main(String[] arguments) throws java.io.IOException {
        for (int round = 0; round < 2000; round++) watchClock(29, 100_000);
        while (System.in.read() >= 0) System.out.println(watchClock(29, (long) (1e9 * Double.parseDouble(arguments[1]))) / 1e9);
    }
}
