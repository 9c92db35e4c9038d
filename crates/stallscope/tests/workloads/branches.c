/* Spins for argv[1] ms, each time at the end of another path of 700 calls of left() and right(). */
#include "spin.h"
typedef void Step(int depth, unsigned long path);
static Step left, right;

static inline __attribute__((always_inline)) void go_on(int depth, unsigned long path) {
    path = path * 6364136223846793005 + 1442695040888963407;
    if (depth) (path >> 63 ? left : right)(depth - 1, path);
    else SPIN(200000)
    NO_TAIL_CALL;
}
FN static void left(int depth, unsigned long path) { go_on(depth, path); }
FN static void right(int depth, unsigned long path) { go_on(depth, ~path); }

int main(int argc, char **argv) {
    unsigned long path = 0;
    REPEAT_FOR(atol(argv[1])) left(700, path++);
    return argc != 2;
}
