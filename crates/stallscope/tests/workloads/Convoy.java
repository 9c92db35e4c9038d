import java.util.concurrent.locks.ReentrantLock;

/** Four threads queue for a monitor or for a ReentrantLock, whose holder sleeps. */
public class Convoy {
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static volatile long sink;

    static void flush(boolean isMonitor) throws InterruptedException {
        if (isMonitor) {
            synchronized (monitor) { Thread.sleep(30); }
        } else {
            lock.lock();
            Thread.sleep(30);
            lock.unlock();
        }
        Thread.sleep(2);
    }

    static void work(boolean isMonitor) {
        if (isMonitor) {
            synchronized (monitor) { sink++; }
        } else {
            lock.lock();
            lock.unlock();
        }
        for (int round = 0; round < 100_000; round++) sink += round;
    }

    static void start(String name, boolean isMonitor, boolean isFlusher) {
        new Thread(() -> {
            try {
                for (;;) {
                    if (isFlusher) flush(isMonitor);
                    else work(isMonitor);
                }
            } catch (InterruptedException ignored) {
            }
        }, name).start();
    }

    public static void main(String[] arguments) throws InterruptedException {
        boolean isMonitor = arguments[0].equals("monitor");
        start("flusher", isMonitor, true);
        for (int worker = 0; worker < 4; worker++) start("worker", isMonitor, false);
        Thread.sleep(300);
        System.out.println("ready");
    }
}
