/* Starts threads and processes that do nothing. With `reuse`, in a pid namespace of its own, runs two of each, of
 * different lengths, under one number. */
#include <pthread.h>
#include <sys/wait.h>
#include "spin.h"

FN void *nothing(void *unused) { return unused; }

FN void *spins(void *ms) {
    pthread_setname_np(pthread_self(), "worker");
    SPIN_FOR((long)ms);
    return NULL;
}

FN void start_thread_and_join(void *(*work)(void *), long argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)argument);
    pthread_join(thread, NULL);
}

FN void start_process_and_wait(long ms) {
    pid_t child = fork();
    if (!child) {
        SPIN_FOR(ms);
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

/* This changes only the pid namespace that the test has made. */
static void next_number_is(int number) {
    usleep(20000);
    FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
    fprintf(last, "%d", number - 1);
    fclose(last);
}

int main(int argc, char **argv) {
    long ms = atol(argv[1]);
    if (argc == 2) {
        REPEAT_FOR(ms) start_thread_and_join(nothing, 0);
        REPEAT_FOR(ms) start_process_and_wait(0);
        return 0;
    }
    for (long length = ms; length <= 2 * ms; length += ms) {
        next_number_is(500);
        start_thread_and_join(spins, length);
        next_number_is(600);
        start_process_and_wait(length);
    }
    return 0;
}
