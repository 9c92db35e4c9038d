import java.util.concurrent.locks.ReentrantLock;

/** Four threads queue for a monitor or for a ReentrantLock, whose holder sleeps. */
public class Convoy {
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static volatile long sink;

    static void hold(boolean isMonitor, long milliseconds) throws InterruptedException {
        if (isMonitor) {
            synchronized (monitor) {
                if (milliseconds > 0) Thread.sleep(milliseconds);
            }
        } else {
            lock.lock();
            if (milliseconds > 0) Thread.sleep(milliseconds);
            lock.unlock();
        }
    }

    static void start(String name, boolean isMonitor, long milliseconds) {
        new Thread(() -> {
            try {
                for (;;) {
                    hold(isMonitor, milliseconds);
                    if (milliseconds > 0) Thread.sleep(2);
                    else for (int round = 0; round < 100_000; round++) sink += round;
                }
            } catch (InterruptedException ignored) {
            }
        }, name).start();
    }

    public static void main(String[] arguments) throws InterruptedException {
        boolean isMonitor = arguments[0].equals("monitor");
        start("flusher", isMonitor, 30);
        for (int worker = 0; worker < 4; worker++) start("worker", isMonitor, 0);
        Thread.sleep(300);
        System.out.println("ready");
    }
}
