/** Keeps replacing the entries of a large cache, so that the collector has much to copy. */
public class Garbage {
    static final Object[] cache = new Object[600_000];

    static void refill(int round) {
        for (int slot = round % 7; slot < cache.length; slot += 7) cache[(int) (slot * 7919L % cache.length)] = new byte[100];
    }

    public static void main(String[] arguments) {
        long end = System.nanoTime() + 1_500_000_000;
        for (int round = 0; System.nanoTime() < end; round++) refill(round);
    }
}
