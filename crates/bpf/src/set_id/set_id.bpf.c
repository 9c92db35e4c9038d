/* Reports each process of the target that has lost its inherited perf events at an exec, as the kernel sees to for a
 * set-id program. `scripts/bpf` compiles this to set_id.bpf.o. */

#include "target.h"

struct { int (*type)[RINGBUF], (*max_entries)[64 << 10]; } detached SECTION(".maps");

INLINE int has_events(struct task_struct *task) {
    struct task_struct___before_6_2 *old = (void *)task;
    u64 contexts[2] = {};
    if (EXISTS(old->perf_event_ctxp)) copy(contexts, sizeof contexts, &old->perf_event_ctxp);
    else copy(contexts, sizeof contexts[0], &task->perf_event_ctxp);
    return contexts[0] || contexts[1];
}

SECTION("tp_btf/sched_process_fork") int sched_process_fork(u64 *arguments) {
    follow_fork((void *)arguments[0], (void *)arguments[1]);
    return 0;
}

SECTION("tp_btf/sched_process_exec") int sched_process_exec(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    follow_exec(task);
    u32 pid = pid_of(task);
    u64 report[] = {pid, monotonic()};
    if (is_target(pid) && !has_events(task)) ring_output(&detached, report, sizeof report, FORCE_WAKEUP);
    return 0;
}
