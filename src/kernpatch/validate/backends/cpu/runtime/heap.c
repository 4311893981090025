/* `malloc` and `free`. Accesses here are not checked for races, so only the thread that allocated may make them. */
#include "access.h"

/* An address holds its thread, the number of its allocation and, in the middle of a window, the offset. */
enum { HEAP_WINDOW_SHIFT = 24, OWNER_SHIFT = 30, MAX_ALLOCATION = 1 << 22 };

static u64 heap_base(Lane *lane) {
    return (u64)HEAP_REGION << REGION_SHIFT | (lane->worker->block % 256 << 10 | lane->thread.index) << OWNER_SHIFT;
}

u64 kp_malloc(Thread *t, u64 size, u32 site) {
    Lane *lane = (Lane *)t;
    if (!lane->heap) lane->heap = reserve(ALLOCATIONS * sizeof(Allocation));
    /* In turn, so that a pointer to what was freed stays invalid for as long as can be. */
    for (u32 tries = 0; tries < ALLOCATIONS && size <= MAX_ALLOCATION; tries++) {
        u64 number = lane->allocations++ % ALLOCATIONS;
        Allocation *it = &lane->heap[number];
        if (it->live && lane->allocations > ALLOCATIONS) continue;
        if (!(it->data = realloc(it->data, size + 1))) _exit(EXIT_NO_MEMORY);
        it->size = size, it->live = 1;
        __builtin_memset(it->data, kp.poison, size);
        return heap_base(lane) | number << HEAP_WINDOW_SHIFT | MAX_ALLOCATION;
    }
    kp_stop(t, STOP_HEAP, site);
}

static Allocation *allocation(Lane *lane, u64 address, u32 site) {
    u64 number = (address >> HEAP_WINDOW_SHIFT) % ALLOCATIONS;
    if ((address ^ heap_base(lane)) >> OWNER_SHIFT || number >= lane->allocations)
        kp_stop(&lane->thread, STOP_HEAP, site);
    return &lane->heap[number];
}

static u64 heap_offset(u64 address) { return address % (1 << HEAP_WINDOW_SHIFT) - MAX_ALLOCATION; }

void kp_free(Thread *t, u64 address, u32 site) {
    if (!address) return;
    Allocation *it = address >> REGION_SHIFT == HEAP_REGION ? allocation((Lane *)t, address, site) : 0;
    if (!it || !it->live || heap_offset(address)) kp_stop(t, STOP_FREE, site);
    it->size = it->live = 0;
}

static void *on_heap(Lane *lane, u64 address, u32 access, u32 how) {
    Allocation *it = allocation(lane, address, SITE(access));
    check_range(lane, address, heap_offset(address), it->size, access, how);
    return it->data + heap_offset(address);
}
