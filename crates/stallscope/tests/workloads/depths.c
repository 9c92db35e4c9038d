/* Spends equal time in `hot` under `shallow` and under `deep`, which nests argv[2] calls. argv[3] says on what kind of
 * stack: main, thread or coroutines. With BUFFER, each call has a local array of that size that it hardly uses. */
#include <pthread.h>
#include <ucontext.h>
#include "spin.h"
#ifndef BUFFER
#define BUFFER 32
#endif
enum { COROUTINES = 50, STACK = 1 << 20 };
static long ms, depth;
static ucontext_t scheduler, coroutines[COROUTINES];

FN void hot(void) { SPIN(2000000) }
FN void nest(long left) {
    char buffer[BUFFER];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    left > 1 ? nest(left - 1) : hot();
    NO_TAIL_CALL;
}
FN void shallow(void) { hot(); NO_TAIL_CALL; }
FN void deep(void) { nest(depth); NO_TAIL_CALL; }
FN void *work(void *unused) {
    REPEAT_FOR(ms) shallow(), deep();
    return unused;
}
FN void take_turns(int index) {
    for (;;) shallow(), deep(), swapcontext(&coroutines[index], &scheduler);
}

int main(int argc, char **argv) {
    pthread_t thread;
    ms = atol(argv[1]), depth = atol(argv[2]);
    if (!strcmp(argv[3], "main")) work(NULL);
    if (!strcmp(argv[3], "thread")) pthread_create(&thread, NULL, work, NULL), pthread_join(thread, NULL);
    if (strcmp(argv[3], "coroutines")) return argc != 4;
    for (int i = 0; i < COROUTINES; i++) {
        getcontext(&coroutines[i]);
        coroutines[i].uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
        makecontext(&coroutines[i], (void (*)(void))take_turns, 1, i);
    }
    int turn = 0;
    REPEAT_FOR(ms) swapcontext(&scheduler, &coroutines[turn++ % COROUTINES]);
}
