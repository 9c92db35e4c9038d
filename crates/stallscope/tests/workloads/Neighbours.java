import java.io.File;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.IntStream;

/** Two threads count in neighbouring elements of an array, until a file named `stop` appears. */
public class Neighbours {
    static final AtomicLongArray counts = new AtomicLongArray(64);

    static boolean countsRightly(int element) {
        long expected = 0;
        for (; !new File("stop").exists(); expected += 1_000_000) {
            for (int i = 0; i < 1_000_000; i++) counts.incrementAndGet(element);
        }
        return counts.get(element) == expected;
    }

    public static void main(String[] arguments) {
        System.out.println("ready");
        System.out.println(IntStream.of(32, 33).parallel().filter(element -> !countsRightly(element)).count() + " wrong");
    }
}
