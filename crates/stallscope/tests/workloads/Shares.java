/** Spends known shares of its time under each kind of call. A comment marks each line that a test looks for. */
public class Shares {
    static final long UNIT = Long.getLong("unit", 2_000_000);
    static long state = 1;

    /** Each step waits for the last, so it takes as long however it is compiled. */
    static void spin(long units) {
        long x = state;
        for (long step = 0; step < units * UNIT; step++) x = (x ^ x >>> 7) * 6364136223846793005L + 1; // spin
        state = x;
    }

    static class Cart {
        void total() {
            spin(4); // method
        }
    }

    static void calledBack() {
        spin(2); // callback
    }

    static native void sort();

    static void descend(int depth) {
        if (depth > 1) descend(depth - 1); // recursion
        else spin(2);
    }

    static void overloaded(int units) {
        spin(units); // first
    }

    static void overloaded(String[] units) {
        spin(units.length); // second
    }

    static void round() {
        new Cart().total();
        sort(); // native
        descend(500);
        overloaded(1);
        overloaded(new String[1]);
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        for (int round = 0; round < 100_000; round++) {
            if (round == 5) System.out.println("ready");
            round();
        }
    }
}
