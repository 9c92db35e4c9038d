/* What differs between x86-64 and aarch64: registers, the thread pointer, and the kernel's signal frame. */
#pragma once
#include "kernel.h"

#if defined(FOR_x86_64)

struct registers { u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss; };
/* How many a sample has, and where among them the stack pointer, the instruction pointer and Go's `g` are. */
enum { REGISTERS = 17, SP = 7, IP = 8, GOROUTINE = 15 };
/* Where a `ucontext` has two of those. */
enum { SAVED_SP = 160, SAVED_GOROUTINE = 88 };

INLINE int is_user_mode(const struct registers *registers) { return registers->cs & 3; }
INLINE int is_32_bit(const struct registers *registers) { return (u16)registers->cs == 0x23; }
INLINE u64 thread_pointer(struct task_struct *task) { return task->thread.fsbase; }

INLINE void in_perf_order(const struct registers *from, u64 *to) {
    to[0] = from->ax, to[1] = from->bx, to[2] = from->cx, to[3] = from->dx, to[4] = from->si, to[5] = from->di;
    to[6] = from->bp, to[SP] = from->sp, to[IP] = from->ip, to[9] = from->r8, to[10] = from->r9, to[11] = from->r10;
    to[12] = from->r11, to[13] = from->r12, to[14] = from->r13, to[15] = from->r14, to[16] = from->r15;
}

#elif defined(FOR_aarch64)

struct registers { u64 x[31], sp, ip, pstate; };
enum { REGISTERS = 33, SP = 31, IP = 32, GOROUTINE = 28 };
enum { SAVED_SP = 184 + 8 * SP, SAVED_GOROUTINE = 184 + 8 * GOROUTINE };

INLINE int is_user_mode(const struct registers *registers) { return !(registers->pstate & 0xf); }
INLINE int is_32_bit(const struct registers *registers) { return registers->pstate & 0x10; }
INLINE u64 thread_pointer(struct task_struct *task) { return task->thread.uw.tp_value; }
INLINE void in_perf_order(const struct registers *from, u64 *to) { __builtin_memcpy(to, from, 8 * REGISTERS); }

#endif

/* What the kernel gives a program that is attached to a perf event. */
struct overflow { struct registers registers; u64 period; };
