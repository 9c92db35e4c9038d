/* Three stages that do fixed amounts of work, given by the first three arguments. A fourth is milliseconds of
 * sleep, and with a fifth it crashes at its end. */
#include "spin.h"
FN void decode(long n) { SPIN(n) }
FN void transform(long n) { SPIN(n) }
FN void encode(long n) { SPIN(n) }
int main(int argc, char **argv) {
    for (int round = 0; round < 50; round++) {
        decode(20000 * atol(argv[1]));
        transform(20000 * atol(argv[2]));
        encode(20000 * atol(argv[3]));
    }
    if (argc > 4) usleep(1000 * atol(argv[4]));
    if (argc > 5) abort();
}
