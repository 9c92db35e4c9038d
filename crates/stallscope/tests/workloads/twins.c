/* Two functions with the same code, for the linker to fold. Only `wanted` runs. */
#include "spin.h"
#define BODY static inline __attribute__((always_inline)) void
BODY other_body(void) { SPIN(400000); }
BODY wanted_body(void) { SPIN(400000); }
FN void other(void) { other_body(); }
FN void wanted(void) { wanted_body(); }

int main(int argc, char **argv) {
    if (argc > 2) other();
    REPEAT_FOR(atol(argv[1])) wanted();
    return 0;
}
