/* Spins for argv[1] ms in early(), and then as long in late(), each time at the end of another path of calls.
 * Meanwhile a second thread sleeps in dozing(). */
#include <pthread.h>
#include "spin.h"
#define DEPTH 600
FN void early(void) { SPIN(20000) }
FN void late(void) { SPIN(20000) }
FN void descend(void (*work)(void), int depth, unsigned long path) {
    path = path * 6364136223846793005 + 1442695040888963407;
    if (!depth) work();
    else if (path >> 63) {
        descend(work, depth - 1, path);
        __asm__ volatile("nop");
    } else {
        descend(work, depth - 1, path);
        __asm__ volatile("nop; nop");
    }
    NO_TAIL_CALL;
}
FN void *dozing(void *unused) {
    pause();
    NO_TAIL_CALL;
    return unused;
}
int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, dozing, NULL);
    unsigned long path = 0;
    for (int phase = 1; phase <= 2; phase++)
        while (clock() < phase * atol(argv[1]) * (CLOCKS_PER_SEC / 1000))
            for (int round = 0; round < 20; round++) descend(phase == 1 ? early : late, DEPTH, path++);
    return argc != 2;
}
