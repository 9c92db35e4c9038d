/* Spins under code without frame pointers, from a first line of input until a second, and then for a known time.
 * Then it spins as long again in the place that argv[2] names. argv[3] asks for idle threads.
 * Build it with frame pointers. */
#include <poll.h>
#include <pthread.h>
#include <sys/wait.h>
#include "spin.h"
static long ms;
FN void waiting(void) {
    while (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)) SPIN(400000)
}
FN void before(void) { SPIN_FOR(ms) }
FN void *after(void *unused) {
    SPIN_FOR(ms)
    return unused;
}
FN __attribute__((optimize("omit-frame-pointer"))) void bare(void (*work)(void), long depth) {
    if (depth) bare(work, depth - 1);
    else work();
    NO_TAIL_CALL;
}
FN void deep(void) {
    char locals[64 << 10];
    memset(locals, 1, sizeof locals);
    __asm__ volatile("" : : "r"(locals) : "memory");
    after(NULL);
    NO_TAIL_CALL;
}
FN void *idle(void *unused) {
    pause();
    return unused;
}
int main(int argc, char **argv) {
    ms = atol(argv[1]);
    if (argc == 2) return after(NULL) != NULL;
    pthread_t thread;
    for (long count = argc > 3 ? atol(argv[3]) : 0; count; count--) pthread_create(&thread, NULL, idle, NULL);
    setbuf(stdin, NULL);
    ready();
    await_line();
    bare(waiting, 20);
    bare(before, 20);
    if (!strcmp(argv[2], "deep")) deep();
    else if (!strcmp(argv[2], "shallow-first")) after(NULL), deep();
    else if (!strcmp(argv[2], "thread")) pthread_create(&thread, NULL, after, NULL), pthread_join(thread, NULL);
    else if (!strcmp(argv[2], "child") && fork()) wait(NULL);
    else execl(argv[0], argv[0], argv[1], NULL);
    return 0;
}
