/* A pointer chase through 256 MiB, and branches on random bits. */
#include "spin.h"
#define CELLS (32L << 20)
FN long chase(const long *next, long at) {
    for (int i = 0; i < 100000; i++) at = next[at];
    return at;
}
FN unsigned long gamble(unsigned long state) {
    for (int i = 0; i < 1000000; i++) {
        state = state * 6364136223846793005 + 1;
        if (state >> 63) __asm__ volatile("nop");
    }
    return state;
}
int main(int argc, char **argv) {
    long *next = malloc(CELLS * sizeof *next), at = 0, state = argc;
    for (long i = 0; i < CELLS; i++) next[i] = (i * 1664525 + 1013904223) % CELLS;
    REPEAT_FOR(atol(argv[1])) at = chase(next, at), state = gamble(state);
    return at < 0;
}
