/* Spends 50%, 30% and 20% of its time in three functions. A second argument moves so many points
 * from the first to the last. Rounds vary in length, so that they cannot fall in step with sampling. */
#include "spin.h"
FN void half(long n) { SPIN(n) }
FN void third(long n) { SPIN(n) }
FN void fifth(long n) { SPIN(n) }
FN void round_of(long unit, long moved) {
    half((50 - moved) * unit);
    third(30 * unit);
    fifth((20 + moved) * unit);
    NO_TAIL_CALL;
}
int main(int argc, char **argv) {
    ready();
    REPEAT_FOR(atol(argv[1])) round_of(4000 + rand() % 8000, argc > 2 ? atol(argv[2]) : 0);
}
