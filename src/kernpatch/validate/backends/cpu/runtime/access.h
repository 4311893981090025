/* What every checked access needs: its range, and its order among other threads' accesses. */
#ifndef ACCESS_H
#define ACCESS_H
#include "runner.h"

#define SITE(access) ((access) >> SITE_SHIFT)
#define SIZE(access) (1u << ((access) & LOG_SIZE))

static COLD NORETURN void bad_access(Lane *lane, u32 what, u64 address, u32 access, u32 how) {
    fail(lane, (Report){what, .site = SITE(access), .address = address, .size = SIZE(access), .detail = how});
}

INLINE void check_range(Lane *lane, u64 address, u64 offset, u64 size, u32 access, u32 how) {
    if (UNLIKELY(offset >= size || size - offset < SIZE(access))) bad_access(lane, OUT_OF_BOUNDS, address, access, how);
    if (UNLIKELY(address & (SIZE(access) - 1))) bad_access(lane, MISALIGNED, address, access, how);
}

INLINE int holds(const u8 *p, u64 low, u64 high, u32 access) {
    switch (access & LOG_SIZE) {
    case 0: return *p == (u8)low;
    case 1: return *(u16 *)p == (u16)low;
    case 2: return *(u32 *)p == (u32)low;
    case 3: return *(u64 *)p == low;
    default: return ((u64 *)p)[0] == low && ((u64 *)p)[1] == high;
    }
}

INLINE Stamp stamp(Lane *lane, u32 kind, u64 origin) {
    return CAST(u64, Stamp, lane->worker->now | (u64)kind << 30 | (u64)lane->thread.index << 32 | origin << 42);
}

INLINE int same_warp(Lane *lane, Stamp s) { return (s.thread ^ lane->thread.index) < 32; }

/* Whether an access by the same block is sure to have happened before this thread's. */
INLINE int ordered(Lane *lane, Stamp s) {
    if (s.time < lane->horizon || s.thread == lane->thread.index) return 1;
    return same_warp(lane, s) && (s.time < lane->warp_horizon || s.time < lane->seen[s.thread & 31]);
}

/* A read of another lane's write, with a shuffle or a vote between them but no barrier. */
INLINE void check_synced(Lane *lane, Stamp s, u64 address, u32 access, u32 other_site) {
    if (LIKELY(s.time < lane->horizon || s.time < lane->synced || s.thread == lane->thread.index)) return;
    if (s.kind == PLAIN && !(access & (VOLATILE | MAY_BE_UNWRITTEN)))
        note(lane, (Report){UNSYNCED, .site = SITE(access), .address = address, .size = SIZE(access),
                            .other_site = other_site, .other_thread = s.thread, .other_wrote = 1});
}

/* Atomic accesses may meet. So may volatile ones, in a kernel that waits on them or counts on a warp's lockstep. */
static int may_meet(Lane *lane, Stamp s, u32 kind, int same_block) {
    int theirs = s.kind == IN_LOCKSTEP || s.kind == ATOMIC;
    if (theirs && kind != PLAIN && (job->polls || s.kind == ATOMIC || kind == ATOMIC)) return 1;
    return same_block && same_warp(lane, s) && (s.kind == IN_LOCKSTEP || kind == IN_LOCKSTEP);
}

/* A thread that may have seen another's flag is taken to have seen all that came before it. */
static void acquire(Lane *lane, u32 access) {
    if (access & VOLATILE && !job->polls) return;
    if (!(access & (ACQUIRE | SWAP)) && !job->has_fence) return;
    lane->horizon = ++lane->worker->now;
    lane->worker->acquired = 1;
}

#endif
