/* Has argv[1] threads that sleep. When the test says so, it prints the nanoseconds of CPU time in which it typically
 * starts another. */
#include <pthread.h>
#include "spin.h"
enum { STARTS = 101 };

static void *sleep_on(void *unused) { pause(); return unused; }
static void *end(void *unused) { return unused; }
static int compare(const void *one, const void *other) { return *(long *)one - *(long *)other; }

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    long took[STARTS];
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    for (int i = 0; i < atoi(argv[1]); i++) pthread_create(&thread, &small, sleep_on, NULL);
    ready(), await_line();
    for (int i = 0; i < STARTS; i++) {
        long before = cpu_ns();
        pthread_create(&thread, &small, end, NULL);
        took[i] = cpu_ns() - before;
        pthread_join(thread, NULL);
    }
    qsort(took, STARTS, sizeof *took, compare);
    printf("%ld\n", took[STARTS / 2]);
    return argc != 2;
}
