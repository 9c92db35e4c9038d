/* Samples the calls of an allocator by their bytes, from probes on its entries and on its return instructions.
 *
 * A return address is never touched. An entry notes the call, and the return with the same stack pointer has its result.
 * Where one probed function calls another, the inner call replaces the outer one, so a block counts once. Mappings are
 * noted apart from blocks, and those that the allocator makes for itself are not noted at all.
 *
 * The interval between samples follows a debt, by the rule that the heap layer's pacing explains. */
#pragma once
#include "capture.h"

/* The cookie of a probe: what the function's arguments are, or that it returns here, or will return what it
 * now passes to `memset`. */
enum site { RETURNS, PASSES_ON, SIZE_FIRST, SIZE_SECOND, COUNT_AND_SIZE, SIZE_THIRD, RESIZES, RESIZES_ARRAY, FREES, MAPS, UNMAPS, REMAPS };
/* This is added for an instruction that the kernel emulates. */
enum { EMULATED = 1 << 8 };
enum call_kind { ALLOCATED, MAPPED, FREED, UNMAPPED, REMAPPED };
enum { STEPPED_HITS, EMULATED_HITS, IS_SAMPLING, BLOCKS_ADDED, BLOCKS_PURGED, SAMPLES_PAID_UNTIL, ALLOCATOR_STATES };

enum { FREE_DEBT_NS = 400000000, DEBT_PER_DOUBLING_NS = 200000000, SAMPLE_COST_NS = 100000 };
enum { FREE_BLOCKS = 32768, BLOCKS_PER_DOUBLING = 4096, SHORTEST_INTERVAL = 256, LONGEST_DOUBLING = 23 };
enum { PROT_WRITE = 2, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20 };

/* `chance` is in 2^32nds. */
struct heap_call { u64 address, size, old_address, old_size, chance, kind; };
struct open_call { u64 sp, site, size, first_argument, old_size; };
struct open_key { u32 tid, is_mapping; };
struct block_key { u64 pid, address; };

const volatile u64 page_bytes = 0;

MAP(allocator_states, ARRAY, u32, u64, ALLOCATOR_STATES);
/* The loader sets the sizes of these. */
MAP(open_calls, LRU_HASH, struct open_key, struct open_call, 1);
MAP(sampled_blocks, HASH, struct block_key, u32, 1);
/* A probe's program can be preempted, so this counts those that want a CPU's draft. */
MAP(draft_users, PERCPU_ARRAY, u32, u64, 1);

INLINE u64 allocator_state(u32 index) {
    u64 *state = lookup(&allocator_states, &index);
    return state ? *state : 0;
}

INLINE void add_to(u64 *count, u64 more) {
    if (count) __sync_fetch_and_add(count, more);
}

INLINE u64 in_pages(u64 size) { return (size + page_bytes - 1) & -page_bytes; }

/* Reports a call that needs no stack, and so no draft. */
GLOBAL int report_call(u32 kind, u64 address, u64 size, u64 old_address, u64 old_size) {
    struct task_struct *task = current_task();
    u64 *count = control(RINGS);
    for (u32 attempt = 0; count && attempt < RINGS_TRIED; attempt++) {
        void *ring = lookup(&rings, &(u32){(this_cpu() + attempt) % *count});
        struct capture *capture = ring ? ring_reserve(ring, __builtin_offsetof(struct capture, words) + sizeof(struct heap_call), 0) : 0;
        if (!capture) continue;
        __builtin_memset(capture, 0, __builtin_offsetof(struct capture, registers));
        capture->record = (struct record){CAPTURE, AT_FREE};
        capture->time = monotonic(), capture->pid = pid_of(task), capture->tid = tid_of(task), capture->occasion = HEAP_CALL;
        *(struct heap_call *)capture->words = (struct heap_call){address, size, old_address, old_size, .kind = kind};
        ring_submit(capture, NO_WAKEUP);
        return 0;
    }
    add_to(control(LOST_FREES), 1);
    return 0;
}

INLINE void free_block(u32 pid, u64 address) {
    if (delete(&sampled_blocks, &(struct block_key){pid, address})) return;
    add_to(lookup(&allocator_states, &(u32){BLOCKS_ADDED}), -1);
    report_call(FREED, address, 0, 0, 0);
}

/* The chance that so many bytes are sampled now. */
INLINE u64 chance_of(u64 size, u64 now) {
    u64 paid_until = allocator_state(SAMPLES_PAID_UNTIL), blocks = allocator_state(BLOCKS_ADDED) - allocator_state(BLOCKS_PURGED);
    u64 by_debt = paid_until > now + FREE_DEBT_NS ? (paid_until - now - FREE_DEBT_NS) / DEBT_PER_DOUBLING_NS + 1 : 0;
    u64 by_blocks = blocks > FREE_BLOCKS ? (blocks - FREE_BLOCKS) / BLOCKS_PER_DOUBLING + 1 : 0;
    u64 steps = by_debt > by_blocks ? by_debt : by_blocks;
    u64 interval = steps ? (u64)SHORTEST_INTERVAL << (steps > LONGEST_DOUBLING ? LONGEST_DOUBLING : steps - 1) : 0;
    return size >= interval ? 1ull << 32 : ((size + 1) << 32) / interval;
}

/* Returns whether it went out. */
INLINE int send_sample(void *context, u32 pid, const struct heap_call *call) {
    struct draft *draft = lookup(&drafts, &(u32){AT_ALLOCATION});
    struct copier *copier = lookup(&copiers, &(u32){AT_ALLOCATION});
    u64 *paid_until = lookup(&allocator_states, &(u32){SAMPLES_PAID_UNTIL});
    if (!draft || !copier || !paid_until) return 0;
    struct capture *capture = &draft->capture;
    u32 pages = begin_capture(AT_ALLOCATION, draft, copier, HEAP_CALL, pid);
    capture->ip = capture->registers[IP];
    *paid_until = (*paid_until > capture->time ? *paid_until : capture->time) + SAMPLE_COST_NS * (1ull + pages / 2);
    if (!copy_thread(AT_ALLOCATION, capture, copier, pages)) return 0;
    add_chains(context, capture, copier, 0);
    *(struct heap_call *)details_of(capture) = *call;
    return write_capture(capture, copier, sizeof *call);
}

INLINE void sample_memory(void *context, u32 pid, u32 kind, u64 address, u64 size) {
    struct heap_call call = {address, size, .chance = chance_of(size, monotonic()), .kind = kind};
    struct block_key key = {pid, address};
    u64 *users = lookup(&draft_users, &(u32){0});
    if (!users || random() >= call.chance) return;
    long added = kind == ALLOCATED ? update(&sampled_blocks, &key, &(u32){0}, ONLY_IF_NEW) : -EEXIST;
    if (!added) add_to(lookup(&allocator_states, &(u32){BLOCKS_ADDED}), 1);
    add_to(users, 1);
    int is_sent = (!added || added == -EEXIST) && *(volatile u64 *)users == 1 && send_sample(context, pid, &call);
    add_to(users, -1);
    if (is_sent) return;
    add_to(control(LOST), 1);
    raise(WANTS_MORE_RINGS);
}

INLINE void end_call(struct registers *registers, u32 pid, u32 tid, u64 site) {
    struct open_key key = {tid, 1};
    struct open_call *found = lookup(&open_calls, &key);
    if (!found || found->sp != registers->sp) key.is_mapping = 0, found = lookup(&open_calls, &key);
    if (!found || found->sp != registers->sp) return;
    struct open_call call = *found;
    delete(&open_calls, &key);
    u64 result = result_of(registers), argument = first_parameter(registers);
    OPAQUE(result);
    OPAQUE(argument);
    u64 address = site == RETURNS ? result : argument;
    if (call.site == SIZE_THIRD) address = (u32)address ? 0 : user_word(call.first_argument);
    if (!address || address == -1ull) return;
    if (call.site == REMAPS) report_call(REMAPPED, address, call.size, call.first_argument, call.old_size);
    else sample_memory(registers, pid, key.is_mapping ? MAPPED : ALLOCATED, address, call.size);
}

INLINE void begin_call(const struct registers *registers, u32 pid, u32 tid, u64 site) {
    u64 first = first_parameter(registers), second = second_argument(registers), third = third_argument(registers);
    u64 flags = fourth_parameter(registers);
    struct open_key key = {tid, 0};
    struct open_call call = {registers->sp, site, second, first};
    if (site == FREES || site == RESIZES || site == RESIZES_ARRAY) free_block(pid, first);
    if (site == FREES) return;
    if (site >= MAPS) {
        struct open_call *outer = lookup(&open_calls, &key);
        if (outer && outer->sp > call.sp) return;
        key.is_mapping = 1, call.old_size = in_pages(second), call.size = site == REMAPS ? in_pages(third) : call.old_size;
        if (site == UNMAPS || (site == MAPS && flags & MAP_FIXED)) report_call(UNMAPPED, first, call.size, 0, 0);
        if (site == UNMAPS || (site == MAPS && !(flags & MAP_ANONYMOUS && third & PROT_WRITE))) return;
    }
    if (site == SIZE_FIRST) call.size = first;
    if (site == COUNT_AND_SIZE) call.size = first * second;
    if (site == SIZE_THIRD) call.size = third;
    if (site == RESIZES_ARRAY) call.size = second * third;
    update(&open_calls, &key, &call, 0);
}

SECTION("uprobe") int allocator_probe(struct registers *context) {
    struct task_struct *task = current_task();
    u64 cookie = attach_cookie(context), site = cookie % EMULATED;
    add_to(lookup(&allocator_states, &(u32){cookie & EMULATED ? EMULATED_HITS : STEPPED_HITS}), 1);
    if (!allocator_state(IS_SAMPLING)) return 0;
    if (site <= PASSES_ON) end_call(context, pid_of(task), tid_of(task), site);
    else begin_call(context, pid_of(task), tid_of(task), site);
    return 0;
}
