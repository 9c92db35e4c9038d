/* Succeeds if the kernel lets this user sample its own code with argv[1], which is cycles or cpu-clock. */
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include "spin.h"
int main(int argc, char **argv) {
    int is_hardware = argc == 2 && !strcmp(argv[1], "cycles");
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = is_hardware ? PERF_TYPE_HARDWARE : PERF_TYPE_SOFTWARE,
        .config = is_hardware ? PERF_COUNT_HW_CPU_CYCLES : PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = 1000000,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    return syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0;
}
