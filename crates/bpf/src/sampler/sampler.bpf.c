/* Takes a sample at each overflow of a CPU's event, if the target is running there. `scripts/bpf` compiles this to an
 * object for each architecture, with the programs of its headers, and layout.rs has the same structures for the reader.
 *
 * A sample whose stack would take too long to copy is taken only with a probability of 1 in n, and then stands for n.
 * Its size, and the number of its Python frames, are known before that is decided, so every stack keeps its true share. */

#include "allocator.h"
#include "processes.h"
#include "waits.h"

/* Copying may take this many thousandths of a thread's time. With the samples that are passed over, that stays under 2%. */
enum { COPYING_PER_MILLE = 12 };
/* A stack of so many pages is always copied. */
enum { SHALLOW_PAGES = 8, USUAL_PAGE_NS = 500 };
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

struct thinning {
    struct strata strata;
    /* What copying a page of a deep stack has lately taken. */
    u32 page_ns;
};

const volatile u32 reads_groups = 0;

MAP(thinnings, PERCPU_ARRAY, u32, struct thinning, 1);
/* The loader sets its size. */
MAP(events, ARRAY, u32, struct event, 1);

/* How many samples this one is to stand for, or 0 if it is to be passed over. */
INLINE u32 thin_out(struct thinning *thinning, u32 pages, u64 period, const struct event *event) {
    if (pages <= SHALLOW_PAGES) return 1;
    if (!thinning->page_ns) thinning->page_ns = USUAL_PAGE_NS, begin_strata(&thinning->strata);
    u64 period_ns = event->ns_per_256 ? period * event->ns_per_256 >> 8 : UNKNOWN_PERIOD_NS;
    u64 allowed = (period_ns > SHORTEST_PERIOD_NS ? period_ns : SHORTEST_PERIOD_NS) * COPYING_PER_MILLE / 1000;
    u32 every = (u64)pages * thinning->page_ns / allowed + 1;
    return every == 1 ? 1 : cross(&thinning->strata, CERTAIN / every) * every;
}

/* A hypervisor may have stopped the CPU in the middle, so one slow copy counts only so much. */
INLINE void time_copy(struct thinning *thinning, u32 pages, u64 nanoseconds) {
    u64 each = nanoseconds / pages, most = 3ull * thinning->page_ns;
    thinning->page_ns = (7ull * thinning->page_ns + (each < most ? each : most)) / 8 + 1;
}

GLOBAL int add_count(u32 counter) {
    struct draft *draft = lookup(&drafts, &(u32){AT_SAMPLE});
    if (!draft) return 0;
    u64 count = take_count(current_task(), counter);
    draft->capture.words[draft->capture.counts++ % MAX_COUNTERS] = count;
    return 0;
}

GLOBAL int add_turn(u64 turns, u32 counter) {
    struct draft *draft = lookup(&drafts, &(u32){AT_SAMPLE});
    if (!draft || !(turns >> counter & 1)) return 0;
    struct counter_value value = value_of(counter);
    if (value.enabled > draft->capture.enabled) draft->capture.enabled = value.enabled;
    draft->capture.running += value.running;
    return 0;
}

INLINE void add_counts(struct task_struct *task, const struct capture *capture, const struct event *event) {
    if (!counters_per_cpu) return;
    for (u32 counter = 0; counter < counters_per_cpu && counter < MAX_COUNTERS; counter++) add_turn(event->turns, counter);
    if (!event->counters || !has_counts(task, capture->tid)) return;
    for (u32 member = 0; member < event->counters && member < MAX_COUNTERS; member++) add_count(event->first_counter + member);
}

SECTION("perf_event") int sample(struct overflow *context) {
    struct task_struct *task = current_task();
    u32 pid = pid_of(task), index = attach_cookie(context);
    if (!is_target(pid)) return 0;
    struct draft *draft = lookup(&drafts, &(u32){AT_SAMPLE});
    struct copier *copier = lookup(&copiers, &(u32){AT_SAMPLE});
    struct event *event = lookup(&events, &index);
    struct thinning *thinning = lookup(&thinnings, &(u32){0});
    u64 *lost = control(LOST);
    if (!draft || !copier || !event || !thinning || !lost) return 0;

    struct capture *capture = &draft->capture;
    u32 pages = begin_capture(AT_SAMPLE, draft, copier, SAMPLE, pid);
    capture->event = index, capture->ip = context->registers.ip, capture->period = context->period;
    capture->flags |= is_user_mode(&context->registers) ? 0 : IN_KERNEL;
    capture->stands_for = thin_out(thinning, pages, capture->period, event);
    if (!capture->stands_for) return 0;

    int is_copied = copy_thread(AT_SAMPLE, capture, copier, pages);
    if (is_copied) {
        if (pages > SHALLOW_PAGES) time_copy(thinning, pages, monotonic() - capture->time);
        add_counts(task, capture, event);
        add_chains(context, capture, copier, 0);
    }
    if (is_copied && write_capture(capture, copier, 0)) return 0;
    __sync_fetch_and_add(lost, capture->stands_for);
    raise(WANTS_MORE_RINGS);
    return 0;
}

/* Reports what a thread that was sampled has counted since then, once it has ended. */
INLINE void count_switch(struct task_struct *before, struct task_struct *next) {
    struct sums *last = switch_threads(before, next);
    if (!last || !last->sampled_as) return;
    struct draft *draft = lookup(&drafts, &(u32){AT_DEATH});
    struct copier *copier = lookup(&copiers, &(u32){AT_DEATH});
    if (!draft || !copier) return;
    struct capture *capture = &draft->capture;
    capture->time = monotonic(), capture->tid = last->sampled_as, capture->cgroup = 0;
    capture->occasion = LAST_COUNTS, capture->counts = counters_per_cpu;
    copy(capture->words, sizeof last->counts, last->counts);
    write_bare(AT_DEATH, capture, copier, 0);
}

SECTION("tp_btf/sched_switch") int sched_switch(u64 *arguments) {
    if (reads_groups) count_switch((void *)arguments[1], (void *)arguments[2]);
    if (wait_period_ns) leave_cpu((void *)arguments[1], (char)arguments[0]);
    return 0;
}

/* The kernel switches a CPU's events off for good when it goes offline, as all but one do for a suspend. */
SECTION("tp_btf/cpuhp_exit") int cpuhp_exit(u64 *arguments) {
    int is_coming_online = (u32)arguments[1] == (u32)arguments[2];
    if (is_coming_online) raise(HAS_CPU_COME_ONLINE);
    return 0;
}

SECTION("tp_btf/sched_process_fork") int sched_process_fork(u64 *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    if (follows_family) follow_fork(parent, child);
    if (child->pid == child->tgid) inherit_python(pid_of(parent), pid_of(child));
    settle_following(child);
    return 0;
}

/* Wakes the reader, so that the files of a process that lives for milliseconds are opened while it exists. */
SECTION("tp_btf/sched_process_exec") int sched_process_exec(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    void *ring = lookup(&rings, &(u32){0});
    follow_exec(task);
    delete(&pythons, &(u32){pid_of(task)});
    /* A thread that is not the main one takes over that one's number. */
    if (wait_period_ns && (u32)arguments[1] != task->pid) unfollow(arguments[1]), unfollow(task->pid);
    settle_following(task);
    if (!ring || !belongs_to_target(task)) return 0;
    report_program(task);
    ring_output(ring, &(struct record){EXEC}, sizeof(struct record), FORCE_WAKEUP);
    return 0;
}

/* A process's memory is gone by the time the kernel does most of the work of its exit. So its last thread's stack is
 * captured beforehand, for the samples that fall into that. Before Linux 6.16 this tracepoint comes too late. */
SECTION("tp_btf/sched_process_exit") int sched_process_exit(u64 *arguments) {
    struct task_struct *task = current_task();
    struct draft *draft = lookup(&drafts, &(u32){AT_EXIT});
    struct copier *copier = lookup(&copiers, &(u32){AT_EXIT});
    if (!draft || !copier || task->flags & PF_KTHREAD || !belongs_to_target(task)) return 0;
    u32 is_last = !task->signal->live.counter;
    report_exit(draft, copier, task, is_last);
    if (!task->mm || !is_last) return 0;
    u32 pages = begin_capture(AT_EXIT, draft, copier, LAST_STACK, pid_of(task));
    draft->capture.flags |= IN_KERNEL;
    if (pages && copy_thread(AT_EXIT, &draft->capture, copier, pages)) write_capture(&draft->capture, copier, 0);
    return 0;
}
