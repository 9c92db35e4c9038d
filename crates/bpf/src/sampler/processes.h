/* What only the kernel knows of a process that lives for a moment: its arguments, its CPU time, its peak and its status. */
#pragma once
#include "capture.h"

enum { ARGUMENT_BYTES = 8192, FILE_PAGES = 0, ANONYMOUS_PAGES = 1, SHARED_PAGES = 3 };

const volatile u32 keeps_arguments = 0;

/* Peaks are in pages. The kernel's peak of a process includes the memory that it had before its exec. */
struct program_start { u64 inherited_peak, argument_bytes; char arguments[]; };
struct thread_exit { u64 runtime, process_peak, program_peak; u32 status, is_last; };

INLINE void report_program(struct task_struct *task) {
    struct draft *draft = lookup(&drafts, &(u32){AT_EXEC});
    struct copier *copier = lookup(&copiers, &(u32){AT_EXEC});
    if (!draft || !copier) return;
    begin_bare(&draft->capture, copier, PROGRAM_START, task, pid_of(task));
    struct program_start *start = (void *)draft->capture.words;
    *start = (struct program_start){task->signal->maxrss, keeps_arguments ? task->mm->arg_end - task->mm->arg_start : 0};
    u64 bytes = start->argument_bytes;
    OPAQUE(bytes);
    if (bytes > ARGUMENT_BYTES) bytes = ARGUMENT_BYTES;
    if (copy_from_user(start->arguments, bytes, task->mm->arg_start)) bytes = 0;
    write_bare(AT_EXEC, &draft->capture, copier, sizeof *start + bytes);
}

/* The peak of the current program alone. Before Linux 6.16 its memory is gone by now, and this is 0. */
INLINE u64 program_peak(struct mm_struct *mm) {
    if (!mm || !EXISTS(mm->rss_stat[0].count)) return 0;
    long long now = mm->rss_stat[FILE_PAGES].count + mm->rss_stat[ANONYMOUS_PAGES].count + mm->rss_stat[SHARED_PAGES].count;
    return now > (long long)mm->hiwater_rss ? now : mm->hiwater_rss;
}

INLINE void report_exit(struct draft *draft, struct copier *copier, struct task_struct *task, u32 is_last) {
    struct signal_struct *signal = task->signal;
    begin_bare(&draft->capture, copier, THREAD_EXIT, task, pid_of(task));
    struct thread_exit *exit = (void *)draft->capture.words;
    *exit = (struct thread_exit){task->se.sum_exec_runtime, signal->maxrss, is_last ? program_peak(task->mm) : 0, task->exit_code, is_last};
    if (signal->flags & SIGNAL_GROUP_EXIT) exit->status = signal->group_exit_code;
    write_bare(AT_EXIT, &draft->capture, copier, sizeof *exit);
}
