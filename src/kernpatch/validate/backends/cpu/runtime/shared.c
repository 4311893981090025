/* Shared memory: each array's bounds, unwritten reads and races. */
#include "access.h"

static Array arrays[1 << (32 - WINDOW_SHIFT)]; /* by window; the first after the null one is dynamic */

static __attribute__((noinline)) void shared_conflict(Lane *lane, Stamp s, int wrote, u32 address, u32 access,
                                                      u32 how) {
    u32 kind = how == UPDATE ? ATOMIC : access & VOLATILE ? IN_LOCKSTEP : PLAIN;
    if (may_meet(lane, s, kind, 1) || (how == READ && s.kind == SAME_VALUE)) return;
    /* A compare-and-swap loop starts with a plain read. */
    if (job->has_swap && (how == READ ? s.kind == ATOMIC : how == UPDATE && !wrote)) return;
    note(lane, (Report){RACE, .site = SITE(access), .address = SHARED_BASE | address, .size = SIZE(access),
                        .detail = how, .other_site = s.origin, .other_block = lane->worker->block,
                        .other_thread = s.thread, .other_wrote = wrote});
}

INLINE u32 shared_offset(Lane *lane, u32 address, u32 access, u32 how) {
    Array *array = &arrays[address >> WINDOW_SHIFT];
    u32 offset = (address & ((1 << WINDOW_SHIFT) - 1)) - WINDOW_MIDDLE;
    check_range(lane, SHARED_BASE | address, (u64)offset - array->start, array->size, access, how);
    u64 end = offset - array->start + SIZE(access);
    if (UNLIKELY(end > array->reached)) array->reached = end; /* exact with one worker, as in a probe */
    return offset;
}

#define EACH_CELL(cell, w, offset, access) \
    for (Cell *cell = (w)->cells + ((offset) >> job->shared_grain), \
              *last_ = (w)->cells + (((offset) + SIZE(access) - 1) >> job->shared_grain); \
         cell <= last_; cell++)

static COLD void unwritten(Lane *lane, u32 address, u32 access, u32 how) {
    if (access & MAY_BE_UNWRITTEN) return;
    note(lane, (Report){UNWRITTEN, .site = SITE(access), .address = SHARED_BASE | address, .size = SIZE(access),
                        .detail = how});
}

/* A cell is settled when two recorded reads already stand for every further one: of the same warp, or of
   any, until the next write or synchronisation. */
#define SETTLED_FOR_ALL(w) ((u64)(w)->now << 6 | 63)
#define SETTLED_FOR_WARP(w, t) ((u64)(w)->now << 6 | (t)->index / 32)

/* Of many readers, keep the last and one more, from another warp if there is one. */
INLINE void record_read(Lane *lane, Cell *cell, Stamp mine) {
    Worker *w = lane->worker;
    Stamp last = cell->read, earlier = cell->earlier_read;
    if (last.thread != mine.thread && last.time >= lane->horizon &&
        (!same_warp(lane, last) || earlier.time < lane->horizon || same_warp(lane, earlier)))
        cell->earlier_read = earlier = last;
    cell->read = mine;
    if (earlier.time == w->now && earlier.thread != mine.thread && mine.kind == PLAIN && earlier.kind == PLAIN &&
        cell->write.time >= w->block_start && cell->write.time < w->last_barrier)
        cell->settled = same_warp(lane, earlier) ? SETTLED_FOR_WARP(w, &lane->thread) : SETTLED_FOR_ALL(w);
}

static __attribute__((noinline)) const void *load_with_care(Lane *lane, u32 address, u32 access) {
    Worker *w = lane->worker;
    u32 offset = shared_offset(lane, address, access, READ), written = 0;
    if (access & VOLATILE) kp_pause(&lane->thread, SITE(access), SHARED_BASE | address), acquire(lane, access);
    Stamp mine = stamp(lane, access & VOLATILE ? IN_LOCKSTEP : PLAIN, SITE(access));
    EACH_CELL(cell, w, offset, access) {
        written |= cell->write.time >= w->block_start;
        if (!ordered(lane, cell->write)) shared_conflict(lane, cell->write, 1, address, access, READ);
        else check_synced(lane, cell->write, SHARED_BASE | address, access, cell->write.origin);
        record_read(lane, cell, mine);
    }
    /* A vector load may take in padding, so one written part is enough. */
    if (!written) unwritten(lane, address, access, READ);
    return w->shared + offset;
}

/* The host's address for evenly spaced loads, if none of them needs a check or a record. */
INLINE const u8 *settled(Thread *t, u32 address, u32 count, u32 stride, u32 size) {
    Worker *w = ((Lane *)t)->worker;
    u32 offset = (address & ((1 << WINDOW_SHIFT) - 1)) - WINDOW_MIDDLE, grain = job->shared_grain;
    Array *array = &arrays[address >> WINDOW_SHIFT];
    if ((u32)(offset - array->start) + (u64)(count - 1) * stride + size > array->reached || address & (size - 1))
        return 0;
    if (job->tiled) return w->shared + offset;
    u64 for_all = SETTLED_FOR_ALL(w), for_warp = SETTLED_FOR_WARP(w, t);
    if (stride == size) size *= count, count = 1;
    for (u32 at = offset; count--; at += stride)
        for (Cell *cell = w->cells + (at >> grain), *last = w->cells + ((at + size - 1) >> grain); cell <= last; cell++)
            if (cell->settled != for_all && cell->settled != for_warp) return 0;
    return w->shared + offset;
}

const u8 *kp_settled(Thread *t, u32 address, u32 count, u32 stride, u32 size) {
    return settled(t, address, count, stride, size);
}

/* In a tiled kernel no line of the source touches shared memory, and lanes may store sums that round differently to
   one place. So only its bounds are checked. */
const void *kp_load_shared(Thread *t, u32 address, u32 access) {
    if (job->tiled) return ((Lane *)t)->worker->shared + shared_offset((Lane *)t, address, access, READ);
    const u8 *p = access & VOLATILE ? 0 : settled(t, address, 1, 0, SIZE(access));
    return p ? p : load_with_care((Lane *)t, address, access);
}

INLINE void check_shared_write(Lane *lane, Cell *cell, u32 address, u32 access, u32 how) {
    cell->settled = 0;
    if (UNLIKELY(!ordered(lane, cell->write))) shared_conflict(lane, cell->write, 1, address, access, how);
    if (UNLIKELY(!ordered(lane, cell->read))) shared_conflict(lane, cell->read, 0, address, access, how);
    if (UNLIKELY(!ordered(lane, cell->earlier_read)))
        shared_conflict(lane, cell->earlier_read, cell->earlier_read.kind == SAME_VALUE, address, access, how);
}

void kp_store_shared(Thread *t, u32 address, u64 low, u64 high, u32 access) {
    Lane *lane = (Lane *)t;
    Worker *w = lane->worker;
    u32 offset = shared_offset(lane, address, access, WRITE);
    if (job->tiled) return put(w->shared + offset, low, high, access);
    if (UNLIKELY(access & VOLATILE)) kp_pause(t, SITE(access), 0);
    int same = holds(w->shared + offset, low, high, access);
    EACH_CELL(cell, w, offset, access) {
        if (same && cell->write.time >= w->block_start) { /* whichever comes first, readers see the same */
            if (!ordered(lane, cell->write)) cell->write = stamp(lane, SAME_VALUE, SITE(access));
            continue;
        }
        check_shared_write(lane, cell, address, access, WRITE);
        cell->write = stamp(lane, access & VOLATILE ? IN_LOCKSTEP : PLAIN, SITE(access));
    }
    put(w->shared + offset, low, high, access);
}

static void *update_shared(Lane *lane, u32 address, u32 access) {
    Worker *w = lane->worker;
    u32 offset = shared_offset(lane, address, access, UPDATE);
    if (job->tiled) return w->shared + offset;
    acquire(lane, access);
    EACH_CELL(cell, w, offset, access) {
        if (cell->write.time < w->block_start) unwritten(lane, address, access, UPDATE);
        check_shared_write(lane, cell, address, access, UPDATE);
        /* A plain write still races with the updates of other threads. It waits among the reads, marked. */
        if (cell->write.kind == PLAIN && cell->write.time >= lane->horizon)
            cell->earlier_read = cell->write, cell->earlier_read.kind = SAME_VALUE;
        cell->write = stamp(lane, ATOMIC, SITE(access));
    }
    return w->shared + offset;
}

/* An asynchronous copy lands as late as it may, so that a missing wait shows. */
void kp_copy_async(Thread *t, u32 to, u64 from, u32 bytes, u32 access) {
    Lane *lane = (Lane *)t;
    u64 data[2] = {0, 0};
    u32 offset = shared_offset(lane, to, access, WRITE);
    EACH_CELL(cell, lane->worker, offset, access) check_shared_write(lane, cell, to, access, WRITE);
    if (bytes >= SIZE(access)) __builtin_memcpy(data, load(from, access), SIZE(access));
    else
        for (u32 i = 0; i < bytes; i++) ((u8 *)data)[i] = *(u8 *)load(from + i, access & ~LOG_SIZE);
    if (lane->copy_count == 1 << 14) kp_wait_copies(t, -1); /* a loop that never waits */
    if (lane->copy_count == lane->copy_room) {
        lane->copy_room = 2 * lane->copy_room + 16;
        if (!(lane->copies = realloc(lane->copies, lane->copy_room * sizeof(Copy)))) _exit(EXIT_NO_MEMORY);
    }
    lane->copies[lane->copy_count++] = (Copy){data[0], data[1], to, access, lane->copy_group};
}

void kp_commit_copies(Thread *t) { ((Lane *)t)->copy_group++; }

/* -1 waits for uncommitted copies too. */
void kp_wait_copies(Thread *t, s32 groups_left) {
    Lane *lane = (Lane *)t;
    u32 kept = 0;
    for (Copy *copy = lane->copies; copy < lane->copies + lane->copy_count; copy++)
        if ((s32)(lane->copy_group - copy->group) > groups_left)
            kp_store_shared(t, copy->to, copy->low, copy->high, copy->access);
        else lane->copies[kept++] = *copy;
    lane->copy_count = kept;
}
