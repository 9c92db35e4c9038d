/* Returns at once, or spins in a function that it does not export. */
#include "spin.h"
FN void exported_neighbour(void) { NO_TAIL_CALL; }
static FN void hidden_spin(long ms) { SPIN_FOR(ms) }
void library_function(long ms) {
    if (ms) hidden_spin(ms);
    NO_TAIL_CALL;
}
