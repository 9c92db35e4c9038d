/* What all of our BPF programs need of the kernel's interface, so that building them takes no headers but ours. */
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks such a function once, and not for each call or iteration. It takes and returns only numbers. */
#define GLOBAL __attribute__((noinline))
/* Keeps the compiler from checking one copy of a number and using another, which the verifier could not follow. */
#define OPAQUE(number) asm volatile("" : "+r"(number))
#define EXISTS(field) __builtin_preserve_field_info(field, 2)
#define OFFSET(type, field) ((u64)__builtin_preserve_field_info(((type *)0)->field, 0))
/* Reads through a pointer that the verifier knows nothing of. It gives zero if that fails. */
#define READ(field) ({ typeof(field) value_ = 0; copy(&value_, sizeof value_, &(field)); value_; })

#define MAP(map, kind, key_type, value_type, entries)                         \
    struct {                                                                  \
        int (*type)[kind], (*max_entries)[entries];                           \
        key_type *key;                                                        \
        value_type *value;                                                    \
    } map SECTION(".maps")

enum { HASH = 1, ARRAY = 2, PERF_EVENT_ARRAY = 4, PERCPU_ARRAY = 6, LRU_HASH = 9, ARRAY_OF_MAPS = 12, RINGBUF = 27 };
enum { ONLY_IF_NEW = 1, EEXIST = 17 };
enum { USER_STACK = 1 << 8 };
enum { NO_WAKEUP = 1, FORCE_WAKEUP = 2 };
enum { RING_USED = 0, RING_SIZE = 1 };

struct counter_value { u64 count, enabled, running; };
struct task_struct;
struct pt_regs;

static void *(*const lookup)(void *map, const void *key) = (void *)1;
static long (*const update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const delete)(void *map, const void *key) = (void *)3;
static u64 (*const monotonic)(void) = (void *)5;
static u32 (*const random)(void) = (void *)7;
static u32 (*const this_cpu)(void) = (void *)8;
static long (*const read_counter)(void *map, u64 index, struct counter_value *value, u32 size) = (void *)55;
static long (*const call_chain)(void *context, void *to, u32 size, u64 flags) = (void *)67;
static long (*const copy_from_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*const copy)(void *to, u32 size, const void *from) = (void *)113;
static long (*const copy_user_string)(void *to, u32 size, u64 from) = (void *)114;
static long (*const copy_string)(void *to, u32 size, const void *from) = (void *)115;
static long (*const ring_output)(void *ring, const void *data, u64 size, u64 flags) = (void *)130;
static void *(*const ring_reserve)(void *ring, u64 size, u64 flags) = (void *)131;
static void (*const ring_submit)(void *data, u64 flags) = (void *)132;
static void (*const ring_discard)(void *data, u64 flags) = (void *)133;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;
static long (*const task_chain)(struct task_struct *task, void *to, u32 size, u64 flags) = (void *)141;
static struct task_struct *(*const current_task)(void) = (void *)158;
static u64 (*const attach_cookie)(void *context) = (void *)174;
static struct pt_regs *(*const user_registers)(struct task_struct *task) = (void *)175;

/* The kernel lets only programs under such a licence read its structures. */
char licence[] SECTION("license") = "Dual MIT/GPL";
