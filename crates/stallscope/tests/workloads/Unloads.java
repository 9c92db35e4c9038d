import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

/** Loads a class, runs it for a moment and unloads it, over and over. The number of each says which `via` calls it. */
public class Unloads extends ClassLoader {
    public static class Made10000 implements Runnable {
        static long state;

        static long step(long x) { return (x ^ x >>> 7) * 6364136223846793005L + 1; }

        public void run() {
            for (long end = System.nanoTime() + 6_000_000; System.nanoTime() < end; )
                for (int count = 0; count < 1000; count++) state = step(state);
        }
    }

    static void via0(Runnable made) { made.run(); }
    static void via1(Runnable made) { made.run(); }
    static void via2(Runnable made) { made.run(); }
    static void via3(Runnable made) { made.run(); }
    static void via4(Runnable made) { made.run(); }
    static void via5(Runnable made) { made.run(); }
    static void via6(Runnable made) { made.run(); }

    static void run(String template, int number) throws Exception {
        byte[] bytes = template.replace("Made10000", "Made" + number).getBytes(StandardCharsets.ISO_8859_1);
        Object made = new Unloads().defineClass(null, bytes, 0, bytes.length).getConstructor().newInstance();
        Unloads.class.getDeclaredMethod("via" + number % 7, Runnable.class).invoke(null, made);
    }

    public static void main(String[] arguments) throws Exception {
        byte[] template = Files.readAllBytes(Paths.get(Unloads.class.getResource("Unloads$Made10000.class").toURI()));
        long end = System.nanoTime() + (long) (1e9 * Double.parseDouble(arguments[0]));
        for (int number = 10001; System.nanoTime() < end; number++) {
            run(new String(template, StandardCharsets.ISO_8859_1), number);
            System.gc();
        }
        System.out.println("ok");
    }
}
