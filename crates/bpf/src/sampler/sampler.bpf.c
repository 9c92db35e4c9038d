/* Takes a sample at each overflow of a CPU's event, if the target is running there. `scripts/bpf` compiles this to an
 * object for each architecture, and layout.rs has the same structures for the reader.
 *
 * A sample whose stack would take too long to copy is taken only with a probability of 1 in n, and then stands for n.
 * Its size is known before that is decided, so every stack keeps its true share. */

#include "counts.h"
#include "stack.h"

enum { KERNEL_FRAMES = 127, USER_FRAMES = 1024 };
/* As in perf's call chains. */
enum { KERNEL_MARKER = -128, USER_MARKER = -512 };
enum { IN_KERNEL = 1, HAS_REGISTERS = 2, IS_32_BIT = 4, IS_FULL = 8, IN_EXEC = 16, IS_EXIT = 32, IS_LAST_COUNTS = 64 };

/* Copying may take this many thousandths of a thread's time. With the samples that are passed over, that stays under 2%. */
enum { COPYING_PER_MILLE = 12 };
/* A stack of so many pages is always copied. */
enum { SHALLOW_PAGES = 8, USUAL_PAGE_NS = 500, CERTAIN = 1 << 16 };
/* What a period is taken to last at least, and if it is not one of time. */
enum { SHORTEST_PERIOD_NS = 10000, UNKNOWN_PERIOD_NS = 250000 };

/* An event that samples. Its program's cookie is its index in `events`. */
struct event {
    /* The counters whose times on the PMU add up to its own, as bits: those of the groups that take turns with it. */
    u64 turns;
    /* The counters of its group, if it reads them. */
    u32 first_counter, counters;
    /* About how many nanoseconds 256 units of its period last, or 0 if they are not time. */
    u64 ns_per_256;
};

struct capture {
    struct record record;
    u64 time, ip, period, enabled, running;
    /* Where the copy was meant to end. */
    u64 copy_end;
    u32 pid, tid, stands_for;
    u16 event, flags, top_source, counts;
    u32 chain;
    u64 registers[REGISTERS];
    /* The counts, and then the call chain. */
    u64 words[MAX_COUNTERS + 1 + KERNEL_FRAMES + 1 + USER_FRAMES];
};

struct state {
    struct capture capture;
    struct registers registers;
    /* What copying a page of a deep stack has lately taken. */
    u32 page_ns;
    /* Deep samples lay their probabilities end to end, and each stretch of CERTAIN has one point, at a random `offset`,
     * at which a sample is taken. The next point is so far `ahead`. */
    u32 offset, ahead;
};

MAP(states, PERCPU_ARRAY, u32, struct state, WRITERS);
/* The loader sets its size. */
MAP(events, ARRAY, u32, struct event, 1);

/* Fills in who is running and what its registers are, and plans the copy. Returns the number of pages. */
INLINE u32 begin_capture(enum writer writer, struct state *state, struct copier *copier, struct task_struct *task, u32 pid) {
    struct capture *capture = &state->capture;
    capture->time = monotonic(), capture->pid = pid, capture->tid = tid_of(task), capture->stands_for = 1;
    capture->enabled = capture->running = capture->counts = capture->chain = 0;
    capture->flags = is_in_exec(task) ? IN_EXEC : 0;
    /* A thread that has been reaped has no number any more. perf calls it -1. */
    if (pid && !capture->tid) capture->tid = -1;
    plan_no_copy(copier);
    if (!pid || !task->mm || task->flags & PF_KTHREAD) return 0;
    copy(&state->registers, sizeof state->registers, user_registers(task));
    /* The workers of io_uring never run in user mode. */
    if (!state->registers.sp) return 0;
    in_perf_order(&state->registers, capture->registers);
    capture->flags |= HAS_REGISTERS | (is_32_bit(&state->registers) ? IS_32_BIT : 0);
    if (capture->flags & IS_32_BIT) return 0;
    u32 pages = plan_copy(writer, copier, task, pid, capture->registers);
    if (!(capture->flags & IN_EXEC) || copier->source != GUESSED) return pages;
    /* The registers are still the old program's, and the memory is the new one's. */
    plan_no_copy(copier);
    return 0;
}

INLINE int write_capture(struct capture *capture, struct copier *copier) {
    capture->top_source = copier->source, capture->flags |= copier->is_full ? IS_FULL : 0;
    capture->copy_end = copier->spans[1].to ? copier->spans[1].to : copier->spans[0].to;
    u64 size = __builtin_offsetof(struct capture, words) + 8ull * (capture->counts + capture->chain);
    OPAQUE(size);
    return size <= sizeof *capture && end_capture(copier, &capture->record, size);
}

/* How many samples this one is to stand for, or 0 if it is to be passed over. Taking every n-th would fall into step
 * with events or threads that alternate, and an independent choice for each would make the total weight vary. */
INLINE u32 thin_out(struct state *state, u32 pages, const struct event *event) {
    if (pages <= SHALLOW_PAGES) return 1;
    if (!state->page_ns) state->page_ns = USUAL_PAGE_NS, state->ahead = state->offset = random() % CERTAIN;
    u64 period_ns = event->ns_per_256 ? state->capture.period * event->ns_per_256 >> 8 : UNKNOWN_PERIOD_NS;
    u64 allowed = (period_ns > SHORTEST_PERIOD_NS ? period_ns : SHORTEST_PERIOD_NS) * COPYING_PER_MILLE / 1000;
    u32 every = (u64)pages * state->page_ns / allowed + 1;
    if (every == 1) return 1;
    u32 probability = CERTAIN / every, points = 0;
    for (; points < 2 && state->ahead < probability; points++) {
        u32 offset = random() % CERTAIN;
        state->ahead += CERTAIN - state->offset + offset, state->offset = offset;
    }
    state->ahead -= probability;
    return points * every;
}

/* A hypervisor may have stopped the CPU in the middle, so one slow copy counts only so much. */
INLINE void time_copy(struct state *state, u32 pages, u64 nanoseconds) {
    u64 each = nanoseconds / pages, most = 3ull * state->page_ns;
    state->page_ns = (7ull * state->page_ns + (each < most ? each : most)) / 8 + 1;
}

GLOBAL int add_count(u32 counter) {
    struct state *state = lookup(&states, &(u32){AT_SAMPLE});
    if (!state) return 0;
    u64 count = take_count(current_task(), counter);
    state->capture.words[state->capture.counts++ % MAX_COUNTERS] = count;
    return 0;
}

GLOBAL int add_turn(u64 turns, u32 counter) {
    struct state *state = lookup(&states, &(u32){AT_SAMPLE});
    if (!state || !(turns >> counter & 1)) return 0;
    struct counter_value value = value_of(counter);
    if (value.enabled > state->capture.enabled) state->capture.enabled = value.enabled;
    state->capture.running += value.running;
    return 0;
}

INLINE void add_counts(struct task_struct *task, const struct capture *capture, const struct event *event) {
    if (!counters_per_cpu) return;
    for (u32 counter = 0; counter < counters_per_cpu && counter < MAX_COUNTERS; counter++) add_turn(event->turns, counter);
    if (!event->counters || !has_counts(task, capture->tid)) return;
    for (u32 member = 0; member < event->counters && member < MAX_COUNTERS; member++) add_count(event->first_counter + member);
}

/* Adds a marker and up to `most` addresses to the chain. With `most` 0, `first` is the only address. */
INLINE void add_chain(void *context, struct capture *capture, u64 marker, const u32 most, u64 first) {
    u64 at = capture->counts + capture->chain;
    OPAQUE(at);
    if (at > MAX_COUNTERS + 1 + KERNEL_FRAMES) return;
    u64 *words = capture->words + at;
    long bytes = most ? call_chain(context, words + 1, 8 * most, marker == USER_MARKER ? USER_STACK : 0) : 0;
    if (bytes <= 0) words[1] = first, bytes = 8;
    words[0] = marker, capture->chain += 1 + (u64)bytes / 8;
}

/* Following the user's frame pointers ends in a page fault in code that has none. It is spared for a stack that the
 * unwinder has walked to its root before. */
INLINE void add_chains(void *context, struct capture *capture, const struct copier *copier) {
    if (capture->flags & IN_KERNEL) add_chain(context, capture, KERNEL_MARKER, KERNEL_FRAMES, capture->ip);
    if (!(capture->flags & HAS_REGISTERS)) return;
    if (copier->source == LEARNT && !copier->is_full) add_chain(context, capture, USER_MARKER, 0, capture->registers[IP]);
    else add_chain(context, capture, USER_MARKER, USER_FRAMES, capture->registers[IP]);
}

SECTION("perf_event") int sample(struct overflow *context) {
    struct task_struct *task = current_task();
    u32 pid = pid_of(task), index = attach_cookie(context);
    if (!is_target(pid)) return 0;
    struct state *state = lookup(&states, &(u32){AT_SAMPLE});
    struct copier *copier = lookup(&copiers, &(u32){AT_SAMPLE});
    struct event *event = lookup(&events, &index);
    u64 *lost = control(LOST);
    if (!state || !copier || !event || !lost) return 0;

    struct capture *capture = &state->capture;
    u32 pages = begin_capture(AT_SAMPLE, state, copier, task, pid);
    capture->event = index, capture->ip = context->registers.ip, capture->period = context->period;
    capture->flags |= is_user_mode(&context->registers) ? 0 : IN_KERNEL;
    capture->stands_for = thin_out(state, pages, event);
    if (!capture->stands_for) return 0;

    int is_copied = copy_stack(AT_SAMPLE, copier, pages);
    if (is_copied) {
        if (pages > SHALLOW_PAGES) time_copy(state, pages, monotonic() - capture->time);
        add_counts(task, capture, event);
        add_chains(context, capture, copier);
    }
    if (is_copied && write_capture(capture, copier)) return 0;
    __sync_fetch_and_add(lost, capture->stands_for);
    raise(WANTS_MORE_RINGS);
    return 0;
}

/* Reports what a thread that was sampled has counted since then, once it has ended. */
SECTION("tp_btf/sched_switch") int sched_switch(u64 *arguments) {
    struct task_struct *before = (void *)arguments[1];
    struct sums *last = switch_threads(before, (void *)arguments[2]);
    if (!last || !last->sampled_as) return 0;
    struct state *state = lookup(&states, &(u32){AT_DEATH});
    struct copier *copier = lookup(&copiers, &(u32){AT_DEATH});
    if (!state || !copier) return 0;
    struct capture *capture = &state->capture;
    capture->time = monotonic(), capture->tid = last->sampled_as;
    capture->flags = IS_LAST_COUNTS, capture->counts = counters_per_cpu;
    copy(capture->words, sizeof last->counts, last->counts);
    if (copy_stack(AT_DEATH, copier, 0)) write_capture(capture, copier);
    return 0;
}

/* The kernel switches a CPU's events off for good when it goes offline, as all but one do for a suspend. */
SECTION("tp_btf/cpuhp_exit") int cpuhp_exit(u64 *arguments) {
    int is_coming_online = (u32)arguments[1] == (u32)arguments[2];
    if (is_coming_online) raise(HAS_CPU_COME_ONLINE);
    return 0;
}

/* Wakes the reader, so that the files of a process that lives for milliseconds are opened while it exists. */
SECTION("tp_btf/sched_process_exec") int sched_process_exec(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    void *ring = lookup(&rings, &(u32){0});
    follow_exec(task);
    if (ring && is_target(pid_of(task))) ring_output(ring, &(struct record){EXEC}, sizeof(struct record), FORCE_WAKEUP);
    return 0;
}

/* A process's memory is gone by the time the kernel does most of the work of its exit. So its last thread's stack is
 * captured beforehand, for the samples that fall into that. Before Linux 6.16 this tracepoint comes too late. */
SECTION("tp_btf/sched_process_exit") int sched_process_exit(u64 *arguments) {
    struct task_struct *task = current_task();
    if (!task->mm || task->signal->live.counter) return 0;
    u32 pid = pid_of(task);
    struct state *state = lookup(&states, &(u32){AT_EXIT});
    struct copier *copier = lookup(&copiers, &(u32){AT_EXIT});
    if (!state || !copier || !is_target(pid)) return 0;
    u32 pages = begin_capture(AT_EXIT, state, copier, task, pid);
    state->capture.flags |= IN_KERNEL | IS_EXIT;
    if (pages && copy_stack(AT_EXIT, copier, pages)) write_capture(&state->capture, copier);
    return 0;
}
