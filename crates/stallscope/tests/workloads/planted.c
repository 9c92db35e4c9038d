/* One fault at a time, as the first argument says, for about a second. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include "spin.h"

enum { MS = 1000, THREADS = 4 };
static pthread_spinlock_t spinlock;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

#define PART(n) FN void part##n(void) { long rounds = 20000 + rand() % 9000; SPIN(rounds) }
PART(0) PART(1) PART(2) PART(3) PART(4) PART(5) PART(6) PART(7) PART(8) PART(9)

/* Ten functions with a tenth of the time each. */
FN void balanced(void) {
    part0(), part1(), part2(), part3(), part4(), part5(), part6(), part7(), part8(), part9();
    NO_TAIL_CALL;
}

FN void dominant(void) {
    SPIN(800000) /* the hot line */
}

static inline __attribute__((always_inline)) void shared_step(void) { SPIN(50000) }
#define USER(n) FN void user##n(void) { shared_step(); }
USER(0) USER(1) USER(2) USER(3) USER(4) USER(5) USER(6) USER(7)

FN void churn(void) {
    void *volatile blocks[1000];
    for (int i = 0; i < 1000; i++) blocks[i] = malloc(200 + i % 700);
    for (int i = 0; i < 1000; i++) free(blocks[i * 7 % 1000]);
}

FN void remap(void) {
    char *pages = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long at = 0; at < 1 << 20; at += 4096) pages[at] = 1;
    munmap(pages, 1 << 20);
}

FN void dribble(void) {
    for (int i = 0; i < 100; i++) close(open("/dev/null", O_RDONLY));
}

FN void *contend(void *unused) {
    REPEAT_FOR(MS) for (int i = 0; i < 100; i++) {
        pthread_spin_lock(&spinlock);
        SPIN(2000)
        pthread_spin_unlock(&spinlock);
    }
    return unused;
}

FN void *queue_up(void *unused) {
    for (int i = 0; i < 25; i++) {
        pthread_mutex_lock(&mutex);
        usleep(10000);
        pthread_mutex_unlock(&mutex);
        SPIN_FOR(2)
    }
    return unused;
}

FN void *crowd(void *unused) {
    REPEAT_FOR(MS / THREADS) balanced();
    return unused;
}

FN void fetch(void) {
    usleep(20000);
    NO_TAIL_CALL;
}

FN void handle(int request) {
    for (int i = request % 50 ? 1 : 300; i > 0; i--) balanced();
}

static void in_threads(int count, void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
#define WHEN(mode) if (!strcmp(argv[argc - 1], mode))
    pthread_spin_init(&spinlock, 0);
    WHEN("balanced") REPEAT_FOR(MS) balanced();
    WHEN("function") REPEAT_FOR(MS) balanced(), dominant();
    WHEN("line") REPEAT_FOR(MS) balanced(), user0(), user1(), user2(), user3(), user4(), user5(), user6(), user7();
    WHEN("allocator") REPEAT_FOR(MS) churn();
    WHEN("faults") REPEAT_FOR(MS) remap();
    WHEN("calls") REPEAT_FOR(MS) dribble();
    WHEN("spinlock") in_threads(2, contend);
    WHEN("mutex") in_threads(THREADS, queue_up);
    WHEN("blocked") for (int i = 0; i < 40; i++) { fetch(); SPIN_FOR(5) }
    WHEN("tail") for (int request = 0; request < 500; request++) handle(request);
    WHEN("crowd") {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        in_threads(THREADS, crowd);
    }
}
