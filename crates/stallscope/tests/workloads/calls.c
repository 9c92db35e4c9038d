/* Loops on a call that leaves the program: to the vDSO, into the kernel, or to a library. */
#include <fcntl.h>
#include "spin.h"
void library_function(long ms);
FN void read_clock(void) {
    struct timespec now;
    for (int i = 0; i < 20000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}
FN void read_zeros(int zeros) {
    static char buffer[1 << 20];
    if (read(zeros, buffer, sizeof buffer) < 0) exit(1);
}
FN void call_library(long ms) {
    for (int i = 0; i < 200000; i++) library_function(ms);
}
int main(int argc, char **argv) {
    int zeros = open("/dev/zero", O_RDONLY);
    ready();
    REPEAT_FOR(atol(argv[1])) {
        if (!strcmp(argv[2], "vdso")) read_clock();
        else if (!strcmp(argv[2], "kernel")) read_zeros(zeros);
        else call_library(!strcmp(argv[2], "library"));
    }
    return argc != 3;
}
