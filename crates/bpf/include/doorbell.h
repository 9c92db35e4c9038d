/* Waking the recorder, which then reads the controls to see what is wanted. */
#pragma once
#include "bpf.h"

enum { LAUNCHER, IS_IN_ONE_CGROUP, RINGS, WANTS_MORE_RINGS, LOST, HAS_CPU_COME_ONLINE, SURVEY, LOST_WAITS, PAID_UNTIL, LOST_FREES, CONTROLS };

MAP(controls, ARRAY, u32, u64, CONTROLS);
struct { int (*type)[RINGBUF], (*max_entries)[4096]; } doorbell SECTION(".maps");

INLINE u64 *control(u32 index) { return lookup(&controls, &index); }

INLINE void ring_doorbell(void) { ring_output(&doorbell, &(u64){0}, sizeof(u64), FORCE_WAKEUP); }

/* Sets a flag among the controls, and rings if the recorder had cleared it. */
INLINE void raise(u32 index) {
    u64 *flag = control(index);
    if (!flag || *flag) return;
    *flag = 1;
    ring_doorbell();
}
