/* What a CPU's counters have counted in one thread.
 *
 * The counters run for whoever is on the CPU. So they are read when a thread of the target comes and when it goes, and
 * the difference is added to that thread's sums. A sample takes its group's part of those, with what has been counted
 * since the last reading.
 *
 * If the target is everything that the events see, reading at each switch would slow the whole machine. A switch then
 * only voids the last reading, and a sample that follows one has no counts. */
#pragma once
#include "target.h"

enum { MAX_COUNTERS = 64 };

/* `sampled_as` is the thread's number in its samples, if it has any with counts. */
struct sums { u64 counts[MAX_COUNTERS], sampled_as; };

struct readings {
    u64 last[MAX_COUNTERS];
    /* The kernel's number for the thread that is on the CPU, and whether `last` was read since it came. */
    u32 thread, is_valid;
    /* A sample may interrupt a switch, as an NMI. */
    u32 is_switching;
    /* How much each counter had grown at its last reading. */
    struct sums growth;
    /* The sums of the last thread that ended here. */
    struct sums ended;
};

struct thread_key { u64 tid, start_time; };

/* How many counters each CPU has in `counters`. */
const volatile u32 counters_per_cpu = 0;

/* One array of all CPUs' counters. The recorder makes it, because the loader would cut it down to one for each CPU. */
struct counters { int (*type)[PERF_EVENT_ARRAY], (*max_entries)[1]; u32 *key, *value; };
struct { int (*type)[ARRAY_OF_MAPS], (*max_entries)[1]; u32 *key; struct counters *values[]; } counters SECTION(".maps");
/* The loader sets its size. A thread that is evicted only has its next counts from a shorter time. */
MAP(sums, LRU_HASH, struct thread_key, struct sums, 1);
MAP(readings, PERCPU_ARRAY, u32, struct readings, 1);

INLINE struct counter_value value_of(u32 counter) {
    struct counter_value value = {};
    void *array = lookup(&counters, &(u32){0});
    if (array) read_counter(array, this_cpu() * counters_per_cpu + counter, &value, sizeof value);
    return value;
}

/* Reads a counter. One that has fallen was replaced. */
GLOBAL int advance(u64 counter) {
    struct readings *cpu = lookup(&readings, &(u32){0});
    u64 count = value_of(counter).count;
    OPAQUE(counter);
    if (!cpu || counter >= MAX_COUNTERS) return 0;
    u64 last = cpu->last[counter];
    cpu->last[counter] = count, cpu->growth.counts[counter] = count > last ? count - last : 0;
    return 0;
}

INLINE void advance_all(void) {
    for (u32 counter = 0; counter < counters_per_cpu && counter < MAX_COUNTERS; counter++) advance(counter);
}

INLINE struct thread_key key_of(struct task_struct *task) { return (struct thread_key){task->pid, task->start_time}; }

/* Adds what has just been read to the sums of `task`, which is leaving its CPU. Returns them if it has ended. */
INLINE struct sums *settle(struct readings *cpu, struct task_struct *task) {
    struct thread_key key = key_of(task);
    struct sums *own = lookup(&sums, &key);
    int has_ended = state_of(task) == TASK_DEAD;
    if (!own && !has_ended) update(&sums, &key, &cpu->growth, ONLY_IF_NEW);
    if (own && cpu->growth.sampled_as) own->sampled_as = cpu->growth.sampled_as;
    for (u32 counter = 0; own && counter < counters_per_cpu && counter < MAX_COUNTERS; counter++)
        own->counts[counter] += cpu->growth.counts[counter];
    if (!has_ended) return 0;
    copy(&cpu->ended, sizeof cpu->ended, own ? own : &cpu->growth);
    if (own) delete(&sums, &key);
    return &cpu->ended;
}

/* Call it at each context switch. Returns the last sums of `before`, if that is the target's and has ended. */
INLINE struct sums *switch_threads(struct task_struct *before, struct task_struct *next) {
    struct readings *cpu = lookup(&readings, &(u32){0});
    if (!cpu) return 0;
    *(volatile u32 *)&cpu->is_switching = 1;
    int leaves = follows_family && cpu->is_valid, enters = follows_family && is_target(pid_of(next));
    if (leaves || enters) advance_all();
    struct sums *last = leaves ? settle(cpu, before) : 0;
    cpu->thread = next->pid, cpu->is_valid = enters, cpu->growth.sampled_as = 0;
    asm volatile("" ::: "memory");
    cpu->is_switching = 0;
    return last;
}

/* Whether the current `task` can be given counts now, in a sample of `tid`. If it cannot, it can from now on. */
INLINE int has_counts(struct task_struct *task, u32 tid) {
    struct readings *cpu = lookup(&readings, &(u32){0});
    if (!cpu || cpu->is_switching || (cpu->thread && cpu->thread != task->pid)) return 0;
    if (cpu->is_valid) {
        cpu->growth.sampled_as = tid;
        return 1;
    }
    advance_all();
    cpu->is_valid = 1;
    return 0;
}

/* Removes what `counter` has counted in the current `task` since that was last asked for. */
INLINE u64 take_count(struct task_struct *task, u64 counter) {
    struct readings *cpu = lookup(&readings, &(u32){0});
    struct thread_key key = key_of(task);
    struct sums *own = lookup(&sums, &key);
    advance(counter);
    OPAQUE(counter);
    if (!cpu || counter >= MAX_COUNTERS) return 0;
    u64 count = cpu->growth.counts[counter];
    if (own) count += own->counts[counter], own->counts[counter] = 0;
    return count;
}
