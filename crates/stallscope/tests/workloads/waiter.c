/* Works and sleeps in turn, from when the test says so. usage: waiter ROUNDS WORK_MS SLEEP_MS */
#include "spin.h"

int main(int argc, char **argv) {
    ready();
    await_line();
    for (int round = 0; round < atoi(argv[1]); round++) {
        SPIN_FOR(atol(argv[2]));
        usleep(1000 * atol(argv[3]));
    }
}
