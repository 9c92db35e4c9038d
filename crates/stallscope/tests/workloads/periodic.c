/* A loop of argv[2] Hz that keeps to the clock. `step` has the first 30% of each period and `await_tick` the
 * rest; with argv[3], `step` has a tenth and the thread sleeps. It prints the nanoseconds of CPU time that went
 * to `step` and to the whole loop, those for which the loop was seen to run, and those that it lasted. */
#include "spin.h"

static long read_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A hypervisor may stop the CPU without the kernel's knowing. That counts as CPU time, yet no timer can fire in it. */
static long seen_running, last_reading;

static long read_clock(void) {
    long now = read_ns(CLOCK_MONOTONIC);
    if (now - last_reading < 100000) seen_running += now - last_reading;
    return last_reading = now;
}

FN void step(long until) { while (read_clock() < until) SPIN(300) }
FN void await_tick(long until) { while (read_clock() < until) SPIN(300) }

int main(int argc, char **argv) {
    long period = 1000000000 / atol(argv[2]), in_step = 0, first = read_ns(CLOCK_THREAD_CPUTIME_ID);
    long start = read_ns(CLOCK_MONOTONIC), end = start + atol(argv[1]) * 1000000;
    for (long tick; (tick = read_ns(CLOCK_MONOTONIC) / period * period) < end;) {
        long before = read_ns(CLOCK_THREAD_CPUTIME_ID), next = tick + period;
        step(tick + period * (argc > 3 ? 1 : 3) / 10);
        in_step += read_ns(CLOCK_THREAD_CPUTIME_ID) - before;
        if (argc == 3) await_tick(next);
        else clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){next / 1000000000, next % 1000000000}, NULL);
    }
    printf("%ld %ld %ld %ld\n", in_step, read_ns(CLOCK_THREAD_CPUTIME_ID) - first, seen_running, read_ns(CLOCK_MONOTONIC) - start);
}
