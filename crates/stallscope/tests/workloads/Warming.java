/** Runs `early` until it is sent a line, and `late` from then on. */
public class Warming {
    static long sink;

    static void early() { for (int i = 1; i < 100000; i++) sink += sink % i; }

    static void late() { for (int i = 1; i < 100000; i++) sink ^= i + sink % i; }

    public static void main(String[] arguments) throws java.io.IOException {
        for (int i = 0; i < 200; i++) early();
        System.out.println("ready");
        while (System.in.available() == 0) early();
        while (true) late();
    }
}
