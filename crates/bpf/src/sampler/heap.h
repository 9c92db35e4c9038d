/* What a capture takes from outside the stack: the frames that a runtime keeps on its heap, and what names them.
 *
 * That is a series of entries. They go out in records of their own, between a capture's pieces and the record that
 * completes it. heap.rs has the same structures for the reader. */
#pragma once
#include "stack.h"

enum entry_kind { THREAD, FRAME, EVALUATOR, DESCRIPTION, MEMORY, BROKEN, TOO_DEEP };
enum { ENTRY_BYTES = 2048, LONGEST_EXTRACT = 1024 };

/* MEMORY is followed by `number` bytes from the address in `value`, and padded to whole words. */
struct entry { u64 value; u32 kind, number; };
struct heap_copy { u64 used; struct record record; char bytes[ENTRY_BYTES + sizeof(struct entry) + LONGEST_EXTRACT]; };

MAP(heap_copies, PERCPU_ARRAY, u32, struct heap_copy, WRITERS);

GLOBAL int flush_entries(u32 writer) {
    struct heap_copy *heap = lookup(&heap_copies, &writer);
    struct copier *copier = lookup(&copiers, &writer);
    void *ring = copier ? lookup(&rings, &copier->ring) : 0;
    if (!heap) return 0;
    u64 used = heap->used;
    OPAQUE(used);
    heap->used = 0;
    if (!ring || !used || used > sizeof heap->bytes) return 0;
    heap->record = copier->record, heap->record.kind = HEAP, heap->record.length = used;
    for (u32 tries = 0; tries < TRIES; tries++)
        if (!ring_output(ring, &heap->record, sizeof heap->record + used, NO_WAKEUP)) return 0;
    copier->has_failed = 1;
    return 0;
}

/* Returns whether it was added, which MEMORY is not if it cannot be read. */
GLOBAL int add_entry(u32 writer, u32 kind, u64 value, u32 number) {
    struct heap_copy *heap = lookup(&heap_copies, &writer);
    if (!heap) return 0;
    if (heap->used > ENTRY_BYTES) flush_entries(writer);
    u64 at = heap->used, bytes = kind == MEMORY ? number : 0;
    OPAQUE(at);
    OPAQUE(bytes);
    if (at > ENTRY_BYTES || bytes > LONGEST_EXTRACT) return 0;
    struct entry *entry = (void *)(heap->bytes + at);
    *entry = (struct entry){value, kind, number};
    if (bytes && copy_from_user(entry + 1, bytes, value)) return 0;
    heap->used = at + sizeof *entry + ((bytes + 7) & -8);
    return 1;
}
