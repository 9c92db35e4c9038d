/* Starts threads and processes that do nothing. With `reuse`, in a pid namespace of its own, runs two of each, of
 * different lengths, under one number. With `again`, as root, does so with processes alone, in any namespace. */
#include <pthread.h>
#include <linux/sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include "spin.h"

FN void *nothing(void *unused) { return unused; }

static const char *next_name = "worker";

FN void works(long ms) { SPIN_FOR(ms); }

FN void *spins(void *ms) {
    pthread_setname_np(pthread_self(), next_name);
    works((long)ms);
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

/* The child waits for a CPU once in each millisecond. A `number` of 0 leaves the choice to the kernel. */
static pid_t start_napper_and_wait(pid_t number, long naps) {
    struct clone_args arguments = {.exit_signal = SIGCHLD, .set_tid = number ? (long)&number : 0, .set_tid_size = !!number};
    pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (!child) {
        while (naps--) usleep(1000);
        /* For a reader of /proc, which sees only the living. */
        usleep(200000);
        _exit(0);
    }
    return waitpid(child, NULL, 0);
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
    if (*argv[2] == 'a') {
        pid_t first = start_napper_and_wait(0, ms);
        printf("%d\n", first);
        return start_napper_and_wait(first, 2 * ms) != first;
    }
    for (long length = ms; length <= 2 * ms; length += ms) {
        if (argc == 4 && length > ms) next_name = argv[3];
        next_number_is(500);
        start_thread_and_join(spins, length);
        next_number_is(600);
        start_process_and_wait(length);
    }
    return 0;
}
