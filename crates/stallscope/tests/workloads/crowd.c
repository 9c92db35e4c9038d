/* More threads, processes or libraries than a recorder likes. argv[2] says how many. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include "spin.h"
static pthread_barrier_t gate;

FN void *work(void *unused) {
    pthread_barrier_wait(&gate);
    for (int turn = 0; turn < 4; turn++) { SPIN_FOR(3) usleep(1000); }
    return unused;
}

static inline void call(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(plugin, "enter"))();
    dlclose(plugin);
}
FN void call_left(void) { call("./left.so"); NO_TAIL_CALL; }
FN void call_right(void) { call("./right.so"); NO_TAIL_CALL; }

#ifdef PLUGIN
static FN void PLUGIN(void) { SPIN(300000) }
void enter(void) { PLUGIN(); NO_TAIL_CALL; }
#else
int main(int argc, char **argv) {
    long count = atol(argv[2]);
    if (!strcmp(argv[1], "threads")) {
        pthread_t *threads = calloc(count, sizeof *threads);
        pthread_barrier_init(&gate, NULL, count + 1);
        for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
        ready();
        while (access("ours.rawdata", F_OK)) usleep(10000);
        usleep(500000);
        pthread_barrier_wait(&gate);
        for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
    } else if (!strcmp(argv[1], "processes")) {
        for (long i = 0; i < count; i++, wait(NULL))
            if (!fork()) return execl(argv[0], argv[0], "spin", "2000000", NULL);
    } else if (!strcmp(argv[1], "plugins")) {
        for (long i = 0; i < count; i++) i % 2 ? call_left() : call_right();
    } else {
        SPIN((unsigned long)count)
    }
    return argc != 3;
}
#endif
