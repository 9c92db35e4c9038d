/* Built twice, with and without FIRST, into one program. Each copy has a `helper` of its own, with its own `step`
 * inlined in it. The first gets three quarters of the time, unless SECOND_MS says otherwise. */
#include "spin.h"
#ifndef SECOND_MS
#define SECOND_MS 20
#endif
#ifdef FIRST
#line 10 "parse.c"
static inline __attribute__((always_inline)) void step(void) { SPIN_FOR(60); }
static FN void helper(void) { step(); }
void parse(void) { helper(); NO_TAIL_CALL; }
#else
#line 20 "print.c"
static inline __attribute__((always_inline)) void step(void) { SPIN_FOR(SECOND_MS); }
static FN void helper(void) { step(); }
void parse(void);
int main(int argc, char **argv) {
    for (long round = 0; round < atol(argv[1]); round++) { parse(); helper(); }
    return argc != 2;
}
#endif
