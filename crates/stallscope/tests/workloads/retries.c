/* The main thread holds a lock for argv[1] ms, in short sleeps. Two others want it, and try again every 100 ms. */
#include <pthread.h>
#include "spin.h"
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FN void *enter(void *unused) {
    struct timespec until;
    pthread_setname_np(pthread_self(), "waiter");
    do {
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += 100000000, until.tv_sec += until.tv_nsec / 1000000000, until.tv_nsec %= 1000000000;
    } while (pthread_mutex_timedlock(&lock, &until));
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    SPIN_FOR(50)
    pthread_mutex_lock(&lock);
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, enter, NULL);
    for (long left = atol(argv[1]); left > 0; left -= 50) usleep(50000);
    usleep(30000), pthread_mutex_unlock(&lock);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    return argc != 2;
}
