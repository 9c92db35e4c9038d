/* Sums waits for a CPU in the kernel. `scripts/bpf` compiles this to waits.bpf.o, and layout.rs has the
 * same structures for the reader. ../ledger.rs does the same from tracepoints.
 *
 * Each CPU keeps a history of the tasks that last ran on it. When a wait ends, or moves to another CPU, it is
 * divided among them. All of that happens under the lock of that CPU's run queue.
 *
 * Sums go to one half of each map, chosen by the parity of the epoch. The reader advances the epoch, and
 * then empties the other half. */

#include "kernel.h"

enum { BY_CGROUP, BY_PROCESS, BY_THREAD };
enum { EPOCH, LOST, HAS_THROTTLE_CLOCK, CONTROLS };
enum { SLICES = 128, BUCKETS = 256, DEEPEST_CGROUP = 32, SCALE_BITS = 10, LARGEST_ADMISSION_NS = 100000000 };
/* Where the kernel does not count throttled time, a part of a wait that is this long may have been throttled. */
enum { SUSPECT_NS = 1000000 };

/* A cgroup's id is unique only within its hierarchy. */
#define IN_V1 (1ull << 63)
#define IDLE (~0ull)

/* A birth is a task's start time, which tells it from others that had its id. */
struct who { u64 cgroup; u32 pid, tid, process_birth, thread_birth; };
struct tally_key { struct who who; u32 half, shard; };
struct tally { u64 count, total, longest, throttled, gaps, extrapolated; u32 buckets[BUCKETS]; };
struct behind_key { struct tally_key victim; struct who occupant; u64 is_suspect; };
/* A cgroup has its parent's id and its own name. A task has two names, and the birth and the pid of its
 * process's parent. */
struct name_key { struct who who; u64 half; };
struct name { u64 parent; char text[256]; };

/* A wait that is being divided, from its end backwards. Its gap is the time since its own cgroup last had the CPU. */
struct division { struct behind_key key; u64 from, end, scale, is_in_gap, gap, admission; };

/* The tasks that last ran on one CPU, as a ring of timeslices. */
struct history {
    struct division work;
    u64 newest;
    struct { u64 start; struct who who; } slices[SLICES];
};

struct thread {
    /* When its wait began, or 0, and from when on that has not been divided yet. */
    u64 since, undivided;
    /* Its run queue when the wait began, and for how long that had been throttled in all. */
    u64 queue, throttled;
    /* What its names were last noted for. */
    u64 cgroup, epoch, comm;
};

MAP(controls, ARRAY, u32, u64, CONTROLS);
/* The loader sets the sizes of the others. */
MAP(histories, ARRAY, u32, struct history, 1);
MAP(threads, HASH, u32, struct thread, 1);
MAP(tallies, HASH, struct tally_key, struct tally, 1);
MAP(behind, HASH, struct behind_key, u64, 1);
MAP(names, HASH, struct name_key, struct name, 1);

const volatile u32 grain = BY_CGROUP;
/* Neighbouring CPUs add to the same sums. */
const volatile u32 cpus_in_a_shard = 1;
/* How much of another task's time a victim leaves unattributed, on average, before it has an entry. */
const volatile u32 admission_ns = 0;
const volatile struct tally zeros = {};

INLINE u64 *control(u32 index) { return lookup(&controls, &index); }

INLINE u64 current_epoch(void) {
    u64 *epoch = control(EPOCH);
    return epoch ? *epoch : 0;
}

INLINE void add(u64 *sum, u64 more) {
    if (sum && more) __sync_fetch_and_add(sum, more);
}

/* Returns whether it has made a new entry. */
INLINE int insert(void *map, const void *key) {
    int failure = update(map, key, (const void *)&zeros, ONLY_IF_NEW);
    if (failure && failure != -EEXIST) add(control(LOST), 1);
    return !failure;
}

INLINE void *entry(void *map, const void *key) {
    void *found = lookup(map, key);
    if (found) return found;
    insert(map, key);
    return lookup(map, key);
}

/* In units of about a millisecond. */
INLINE u32 birth_of(struct task_struct *task) { return task->start_time >> 20; }

/* Linux counts this from 6.6 on. */
INLINE int has_throttle_clock(struct task_struct *task) { return EXISTS(task->se.cfs_rq->throttled_clock_self_time); }

INLINE u64 throttled_so_far(struct cfs_rq *queue) {
    u64 since = queue->throttled_clock_self;
    return queue->throttled_clock_self_time + (since ? queue->rq->clock - since : 0);
}

/* Notes the names of `cgroup` and of those above it, as far as they are new in this epoch. */
INLINE void name_cgroup(struct cgroup *cgroup, u64 hierarchy, u64 half) {
    for (int i = 0; i < DEEPEST_CGROUP; i++) {
        struct name_key key = {{cgroup->kn->id | hierarchy}, half};
        if (!insert(&names, &key)) return;
        struct name *name = lookup(&names, &key);
        if (!name || !cgroup->level) return;
        copy_string(name->text, sizeof name->text, cgroup->kn->name);
        cgroup = cgroup->self.parent->cgroup;
        name->parent = cgroup->kn->id | hierarchy;
    }
}

INLINE void name_task(struct task_struct *task, const struct who *who, u64 half) {
    struct name_key key = {{0, who->pid, who->tid, who->process_birth, who->thread_birth}, half};
    struct name *name = entry(&names, &key);
    if (!name) return;
    /* An orphan gets another parent, and the first is the one that tells whose it is. */
    if (!name->parent) name->parent = (u64)birth_of(task->real_parent->group_leader) << 32 | task->real_parent->tgid;
    copy_string(name->text, 16, task->group_leader->comm);
    copy_string(name->text + 16, 16, task->comm);
}

/* Fills `who` in, and returns the task's record unless it is idle or there is no room. */
static __attribute__((noinline)) struct thread *identify(struct task_struct *task, struct who *who, u64 epoch) {
    u32 tid = task->pid;
    *who = (struct who){IDLE};
    if (!tid) return 0;

    struct cgroup *cgroup = task->cgroups->dfl_cgrp;
    u64 hierarchy = 0;
    if (!cgroup->level && EXISTS(task->sched_task_group) && task->sched_task_group->css.cgroup->level) {
        cgroup = task->sched_task_group->css.cgroup;
        hierarchy = IN_V1;
    }
    who->cgroup = cgroup->kn->id | hierarchy;
    if (grain >= BY_PROCESS) who->pid = task->tgid, who->process_birth = birth_of(task->group_leader);
    if (grain >= BY_THREAD) who->tid = tid, who->thread_birth = birth_of(task);

    struct thread *thread = entry(&threads, &tid);
    if (!thread) return 0;
    u64 comm = grain >= BY_PROCESS ? *(u64 *)task->comm ^ *(u64 *)(task->comm + 8) : 0;
    if (thread->cgroup != who->cgroup || thread->epoch != epoch || thread->comm != comm) {
        thread->cgroup = who->cgroup, thread->epoch = epoch, thread->comm = comm;
        u64 *has_clock = control(HAS_THROTTLE_CLOCK);
        if (has_clock && !*has_clock) *has_clock = has_throttle_clock(task);
        name_cgroup(cgroup, hierarchy, epoch & 1);
        if (grain >= BY_PROCESS) name_task(task, who, epoch & 1);
    }
    return thread;
}

INLINE void begin_wait(struct task_struct *task, struct thread *thread, u64 now) {
    thread->since = thread->undivided = now;
    if (has_throttle_clock(task)) {
        thread->queue = (u64)task->se.cfs_rq;
        thread->throttled = throttled_so_far(task->se.cfs_rq);
    }
}

/* A pair gets an entry with a chance in proportion to the time, and has all of its time from then on. */
INLINE void blame(const struct behind_key *key, u64 time, u32 admission) {
    u64 *sum = lookup(&behind, key);
    if (!sum && (key->is_suspect || key->occupant.cgroup == IDLE || time >= (u64)random() * admission >> 32)) sum = entry(&behind, key);
    add(sum, time);
}

/* Blames the task that ran `age` slices ago, and returns whether the wait reaches further back. */
GLOBAL int blame_slice(u32 cpu, u32 age) {
    struct history *history = lookup(&histories, &cpu);
    if (!history) return 0;
    struct division *work = &history->work;
    u32 index = (history->newest - age) % SLICES;
    u64 start = history->slices[index].start;
    u64 time = (work->end - (start > work->from ? start : work->from)) * work->scale >> SCALE_BITS;
    work->key.occupant = history->slices[index].who;
    blame(&work->key, time, work->admission);
    if (work->key.occupant.cgroup == work->key.victim.who.cgroup) work->is_in_gap = 0;
    if (work->is_in_gap) work->gap += time;
    work->end = start;
    return start > work->from;
}

/* Divides the wait so far among the tasks that ran on its CPU meanwhile. Returns the victim's sums. */
INLINE struct tally *divide(struct task_struct *task, struct thread *thread, struct tally_key *victim, u32 cpu, u64 now) {
    u64 from = thread->undivided, throttled = 0;
    struct history *history = lookup(&histories, &cpu);
    struct tally *tally = entry(&tallies, victim);
    if (!history || !tally || now <= from) return tally;
    thread->undivided = now;
    if (has_throttle_clock(task) && thread->queue == (u64)task->se.cfs_rq)
        throttled = throttled_so_far(task->se.cfs_rq) - thread->throttled;
    add(&tally->throttled, throttled < now - from ? throttled : now - from);

    struct division *work = &history->work;
    work->key.victim = *victim;
    work->key.is_suspect = work->is_in_gap = has_throttle_clock(task) ? throttled > 0 : now - from >= SUSPECT_NS;
    work->from = from, work->end = now, work->gap = 0, work->scale = 1 << SCALE_BITS;
    /* The longer a victim has waited, the more a new culprit needs. So its entries grow only with the logarithm. */
    u64 admission = admission_ns && tally->total / 4 > admission_ns ? tally->total / 4 : admission_ns;
    work->admission = admission < LARGEST_ADMISSION_NS ? admission : LARGEST_ADMISSION_NS;
    /* If the wait is older than the slices, they stand for all of it. */
    u64 oldest = history->slices[(history->newest + 1) % SLICES].start;
    if (oldest > from && oldest < now) {
        work->scale = ((now - from) << SCALE_BITS) / (now - oldest);
        add(&tally->extrapolated, oldest - from);
    }
    for (u32 age = 0; age < SLICES && blame_slice(cpu, age); age++) {}
    add(&tally->gaps, work->gap);
    return tally;
}

/* As `bucket_of` in the recording's format. */
INLINE u64 bucket_of(u64 time) {
    u64 shift = 8;
    for (u64 step = 32; step; step /= 2)
        if (time >> shift >> step >= 8) shift += step;
    u64 bucket = 8 * (shift - 8) + (time >> shift);
    return bucket < BUCKETS ? bucket : BUCKETS - 1;
}

INLINE int wake(struct task_struct *task) {
    struct who who;
    struct thread *thread = identify(task, &who, current_epoch());
    if (thread && !thread->since) begin_wait(task, thread, monotonic());
    return 0;
}

SECTION("tp_btf/sched_wakeup") int sched_wakeup(u64 *arguments) { return wake((void *)arguments[0]); }

SECTION("tp_btf/sched_wakeup_new") int sched_wakeup_new(u64 *arguments) { return wake((void *)arguments[0]); }

SECTION("tp_btf/sched_switch") int sched_switch(u64 *arguments) {
    struct task_struct *before = (void *)arguments[1], *next = (void *)arguments[2];
    u64 now = monotonic(), epoch = current_epoch(), state = state_of(before);
    u32 cpu = this_cpu();
    struct history *history = lookup(&histories, &cpu);
    if (!history) return 0;

    struct who occupant;
    struct thread *thread = identify(before, &occupant, epoch);
    history->slices[history->newest % SLICES].who = occupant;
    if (thread) {
        thread->since = 0;
        if (state & TASK_DEAD) delete(&threads, &(u32){before->pid});
        else if (!state || (char)arguments[0]) begin_wait(before, thread, now);
    }

    struct tally_key victim = {.half = epoch & 1, .shard = cpu / cpus_in_a_shard};
    struct who *who = &victim.who;
    thread = identify(next, who, epoch);
    if (thread && thread->since) {
        u64 time = now > thread->since ? now - thread->since : 0;
        struct tally *tally = divide(next, thread, &victim, cpu, now);
        thread->since = 0;
        if (tally) {
            add(&tally->count, 1);
            add(&tally->total, time);
            __sync_fetch_and_add(&tally->buckets[bucket_of(time) % BUCKETS], 1);
            if (time > tally->longest) tally->longest = time;
        }
    }

    if (who->cgroup != occupant.cgroup || who->pid != occupant.pid || who->tid != occupant.tid) {
        u32 index = ++history->newest % SLICES;
        history->slices[index].start = now;
        history->slices[index].who = *who;
    }
    return 0;
}

SECTION("tp_btf/sched_migrate_task") int sched_migrate_task(u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    u64 epoch = current_epoch();
    u32 cpu = cpu_of(task);
    struct tally_key victim = {.half = epoch & 1, .shard = cpu / cpus_in_a_shard};
    struct thread *thread = identify(task, &victim.who, epoch);
    if (!thread || !thread->since) return 0;
    divide(task, thread, &victim, cpu, monotonic());

    /* Until Linux 6.18 a task can be throttled while it waits, and so in the queue that it goes to. */
    thread->queue = 0;
    if (has_throttle_clock(task) && !EXISTS(task->throttled)) {
        copy(&thread->queue, sizeof(u64), task->sched_task_group->cfs_rq + (u32)arguments[1]);
        copy(&thread->throttled, sizeof(u64), &((struct cfs_rq *)thread->queue)->throttled_clock_self_time);
    }
    return 0;
}
