/* Spins on a stack that makecontext set up. */
#include <ucontext.h>
#include "spin.h"
static long ms;
FN void hot(void) { SPIN_FOR(ms) }
int main(int argc, char **argv) {
    ucontext_t here, there;
    ms = atol(argv[1]);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = calloc(1, 1 << 16), .ss_size = 1 << 16};
    there.uc_link = &here;
    makecontext(&there, hot, 0);
    return swapcontext(&here, &there) || argc != 2;
}
