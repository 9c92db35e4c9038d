/* Spins under argv[2] nested calls, each with a local array of FRAME bytes. */
#include "spin.h"
FN void hot(long ms) { SPIN_FOR(ms) }
FN void nest(long ms, long depth) {
    char locals[FRAME];
    memset(locals, 1, sizeof locals);
    __asm__ volatile("" : : "r"(locals) : "memory");
    if (depth > 1) nest(ms, depth - 1);
    else hot(ms);
    NO_TAIL_CALL;
}
int main(int argc, char **argv) {
    nest(atol(argv[1]), atol(argv[2]));
    return argc != 3;
}
