import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;

/** A pool, and consumers at a semaphore, that get a little work now and then. */
public class Idles {
    public static void main(String[] arguments) throws InterruptedException {
        ExecutorService pool = Executors.newFixedThreadPool(4);
        Semaphore items = new Semaphore(0);
        for (int consumer = 0; consumer < 3; consumer++) {
            new Thread(() -> {
                for (;;) items.acquireUninterruptibly();
            }).start();
        }
        for (int round = 0;; round++) {
            for (int task = 0; task < 4; task++) pool.execute(Thread::yield);
            items.release();
            Thread.sleep(30);
            if (round == 3) System.out.println("ready");
        }
    }
}
