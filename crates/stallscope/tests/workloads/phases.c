/* Spins for argv[1] ms under code without frame pointers, and then as long under a frame that is larger than
 * the copy of the stack. Build it with frame pointers. */
#include "spin.h"
static long ms;
FN void before(void) { SPIN_FOR(ms) }
FN void after(void) { SPIN_FOR(ms) }
FN __attribute__((optimize("omit-frame-pointer"))) void bare(long depth) {
    if (depth) bare(depth - 1);
    else before();
    NO_TAIL_CALL;
}
FN void deep(void) {
    char locals[64 << 10];
    memset(locals, 1, sizeof locals);
    __asm__ volatile("" : : "r"(locals) : "memory");
    after();
    NO_TAIL_CALL;
}
int main(int argc, char **argv) {
    ms = atol(argv[1]);
    bare(20);
    deep();
    return argc != 2;
}
