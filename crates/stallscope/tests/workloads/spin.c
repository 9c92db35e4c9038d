/* main -> outer -> middle -> HOT. A second argument is the exit status. */
#include "spin.h"
#ifndef HOT
#define HOT hot
#endif
FN void HOT(long ms) { SPIN_FOR(ms) }
FN void middle(long ms) { HOT(ms); NO_TAIL_CALL; }
FN void outer(long ms) { middle(ms); NO_TAIL_CALL; }
int main(int argc, char **argv) {
    ready();
    outer(atol(argv[1]));
    return argc > 2 ? atoi(argv[2]) : 0;
}
