/* argv[2] threads exist before the test attaches and argv[3] are born after it says so. Each then
 * spins for the same time under its own name. argv[4] more only sleep. */
#include <pthread.h>
#include "spin.h"
static long ms;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
FN void *work(void *number) {
    char name[16];
    snprintf(name, sizeof name, "worker-%d", (int)(long)number);
    pthread_setname_np(pthread_self(), name);
    pthread_rwlock_rdlock(&gate);
    SPIN_FOR(ms)
    return NULL;
}
FN void *doze(void *unused) {
    pause();
    return unused;
}
int main(int argc, char **argv) {
    long early = atol(argv[2]), all = early + atol(argv[3]);
    pthread_t threads[64];
    ms = atol(argv[1]);
    pthread_rwlock_wrlock(&gate);
    for (long i = 0; i < atol(argv[4]); i++) pthread_create(threads, NULL, doze, NULL);
    for (long i = 0; i < early; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    ready();
    await_line();
    pthread_rwlock_unlock(&gate);
    for (long i = early; i < all; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (long i = 0; i < all; i++) pthread_join(threads[i], NULL);
    return argc != 5;
}
