/* Runs argv[2...] under a sampling timer of argv[1] Hz that has no ring, and so costs only its interrupts. */
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct perf_event_attr attr = {.size = sizeof attr, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK};
    attr.sample_period = 1000000000 / atol(argv[1]);
    return argc < 3 || syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0 || execv(argv[2], argv + 2);
}
