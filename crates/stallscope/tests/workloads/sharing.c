/* Two threads on two CPUs, with their data laid out as the first argument says. They run until killed. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include "spin.h"

#define LINE __attribute__((aligned(128)))
struct stats { _Atomic long hits, misses; };
struct slot { int id; volatile long count; };

static struct stats stats LINE;
static struct { _Atomic long hits LINE, misses LINE; } padded;
static volatile long counters[8] LINE, spaced[2][16] LINE;
static _Atomic long tasks[8] LINE;
static struct slot slots[4] LINE;
static struct { volatile long limit, progress; } config LINE;
static struct { pthread_mutex_t left, right; } locks LINE;
static struct { volatile long words[64] LINE; _Atomic int full LINE; } mailbox;
static sem_t turns[2];
static const char *mode;
static volatile char *bytes;
static struct stats *shared;
static struct slot *on_heap;

FN void count_hits(struct stats *s) { for (;;) s->hits++; }
FN void count_misses(struct stats *s) { for (;;) s->misses++; }
FN void count_atomic(_Atomic long *counter) { for (;;) ++*counter; }
FN void count_in_array(int id) { for (;;) counters[id]++; }
FN void count_spaced(int id) { for (;;) spaced[id][0]++; }
FN void count_in_slot(struct slot *slot) { for (;;) slot->count++; }
FN void count_byte(volatile char *byte) { for (;;) ++*byte; }
FN void advance(void) { for (long step = 0;; step++) config.progress = step; }
FN void advance_seldom(void) { for (;;) { SPIN(100000); config.progress = 1; SPIN(100000); } }
FN void check_limit(void) { while (config.limit >= 0) {} }
FN void check_progress(void) { while (config.progress >= 0) {} }
FN void lock_and_unlock(pthread_mutex_t *lock) { for (;;) { pthread_mutex_lock(lock); pthread_mutex_unlock(lock); } }

FN void count_either(int id) { for (;;) for (int i = 0; i < 1000; i++) if (id) stats.misses++; else stats.hits++; }

/* The threads take tasks as they come, and each task has a counter of its own. */
FN void run_tasks(void) {
    static _Atomic unsigned next LINE;
    for (;;) for (int i = 0, task = next++ % 8; i < 300000; i++) tasks[task]++;
}

FN void *count_briefly(void *counter) {
    for (int i = 0; i < 300000; i++) ++*(_Atomic long *)counter;
    return NULL;
}

FN void spawn_counters(int id) {
    for (pthread_t thread;; pthread_join(thread, NULL)) pthread_create(&thread, NULL, count_briefly, id ? &stats.misses : &stats.hits);
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Lives long enough for one sample at 2000 Hz, and not for two.
FN void *count_once(void *counter) {
    for (long end = microseconds() + 650; microseconds() < end;)
        for (int i = 0; i < 2000; i++) ++*(_Atomic long *)counter;
    return NULL;
}

FN void spawn_fleeting(int id) {
    pthread_t thread;
    pthread_create(&thread, NULL, count_once, id ? &stats.misses : &stats.hits);
    pthread_join(thread, NULL);
}

FN void take_turns(int id) {
    for (;;) {
        sem_wait(&turns[id]);
        for (int i = 0; i < 300000; i++) ++*(id ? &stats.misses : &stats.hits);
        sem_post(&turns[!id]);
    }
}

FN void hand_over(int id) {
    for (long sum = 0;; mailbox.full = !id) {
        while (mailbox.full != id) {}
        if (id) for (int i = 0; i < 64; i++) sum += mailbox.words[i];
        else for (int i = 0; i < 64; i++) mailbox.words[i] = sum++;
    }
}

static int is(const char *name) { return !strcmp(mode, name); }

static void pin(int nth) {
    cpu_set_t allowed, one;
    sched_getaffinity(getppid(), sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

// One thread starts them on each CPU in turn. Two would truly share glibc's list of stacks.
static void relay(int id) {
    while (id) pause();
    for (;; id = !id) pin(id), spawn_fleeting(id);
}

static void *work(void *number) {
    int id = number != NULL;
    prctl(PR_SET_NAME, id ? "second" : "first");
    pin(is("one-cpu") ? 0 : id);
    if (is("atomics") || is("one-cpu")) id ? count_misses(&stats) : count_hits(&stats);
    if (is("processes")) id ? count_misses(shared) : count_hits(shared);
    if (is("forked")) id ? count_misses(&stats) : count_hits(&stats);
    if (is("padded")) count_atomic(id ? &padded.misses : &padded.hits);
    if (is("counter")) count_hits(&stats);
    if (is("array")) count_in_array(id);
    if (is("spaced")) count_spaced(id);
    if (is("slots")) count_in_slot(&slots[2 + id]);
    if (is("heap-slots")) count_in_slot(&on_heap[id]);
    if (is("bytes")) count_byte(&bytes[4 + id]);
    if (is("reader")) id ? advance() : check_limit();
    if (is("rare-writer")) id ? advance_seldom() : check_limit();
    if (is("readers")) id ? check_progress() : check_limit();
    if (is("mutexes")) lock_and_unlock(id ? &locks.right : &locks.left);
    if (is("either")) count_either(id);
    if (is("pool")) run_tasks();
    if (is("brief")) spawn_counters(id);
    if (is("fleeting")) for (;;) spawn_fleeting(id);
    if (is("relay")) relay(id);
    if (is("turns")) take_turns(id);
    if (is("queue")) hand_over(id);
    exit(2);
}

int main(int argc, char **argv) {
    pthread_t thread;
    mode = argv[1];
    bytes = aligned_alloc(128, 128);
    on_heap = aligned_alloc(128, 128);
    shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    if (is("processes") || is("forked")) {
        if (fork() == 0) work(&thread);
    } else {
        pthread_create(&thread, NULL, work, &thread);
    }
    pthread_create(&thread, NULL, work, NULL);
    ready();
    pause();
}
