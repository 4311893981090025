/* Every checked access: bounds, alignment, unwritten reads and races. */
#include "runner.h"

Machine kp;

typedef struct {
    u8 *data;
    Stamp *writes, *reads;
    u64 filled;
    int was_read;
} Shadow;

static Region *regions;
static Shadow *shadows;
static Array arrays[1 << (32 - WINDOW_SHIFT)]; /* by window; the first after the null one is dynamic */
static pthread_mutex_t region_lock = PTHREAD_MUTEX_INITIALIZER;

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

INLINE void put(u8 *p, u64 low, u64 high, u32 access) {
    switch (access & LOG_SIZE) {
    case 0: *p = low; break;
    case 1: *(u16 *)p = low; break;
    case 2: *(u32 *)p = low; break;
    case 3: *(u64 *)p = low; break;
    default: ((u64 *)p)[0] = low, ((u64 *)p)[1] = high;
    }
}

/* Races */

INLINE Stamp stamp(Lane *lane, u32 kind, u64 origin) {
    return CAST(u64, Stamp, lane->worker->now | (u64)kind << 30 | (u64)lane->thread.index << 32 | origin << 42);
}

INLINE int same_warp(Lane *lane, Stamp s) { return (s.thread ^ lane->thread.index) < 32; }

/* Whether an access by the same block is sure to have happened before this thread's. */
INLINE int ordered(Lane *lane, Stamp s) {
    if (s.time < lane->horizon || s.thread == lane->thread.index) return 1;
    return same_warp(lane, s) && (s.time < lane->warp_horizon || s.time < lane->seen[s.thread & 31]);
}

/* Atomic and volatile accesses may meet. Volatile ones also serve code that counts on a warp's lockstep. */
static int may_meet(Lane *lane, Stamp s, u32 kind, int same_block) {
    int theirs = s.kind == IN_LOCKSTEP || s.kind == ATOMIC;
    if (theirs && kind != PLAIN) return 1;
    return same_block && same_warp(lane, s) && (s.kind == IN_LOCKSTEP || kind == IN_LOCKSTEP);
}

static __attribute__((noinline)) void shared_conflict(Lane *lane, Stamp s, int wrote, u32 address, u32 access, u32 how) {
    u32 kind = how == UPDATE ? ATOMIC : access & VOLATILE ? IN_LOCKSTEP : PLAIN;
    if (may_meet(lane, s, kind, 1) || (how == READ && s.kind == SAME_VALUE)) return;
    /* A compare-and-swap loop starts with a plain read. */
    if (job->has_swap && (how == READ ? s.kind == ATOMIC : how == UPDATE && !wrote)) return;
    note(lane, (Report){RACE, .site = SITE(access), .address = SHARED_BASE | address, .size = SIZE(access),
                        .detail = how, .other_site = s.origin, .other_block = lane->worker->block,
                        .other_thread = s.thread, .other_wrote = wrote});
}

/* A thread that may have seen another's flag is taken to have seen all that came before it. */
static void acquire(Lane *lane, u32 access) {
    if (!(access & (ACQUIRE | SWAP)) && !job->has_fence) return;
    lane->horizon = ++lane->worker->now;
    lane->worker->acquired = 1;
}

/* Shared memory */

INLINE u32 shared_offset(Lane *lane, u32 address, u32 access, u32 how) {
    Array *array = &arrays[address >> WINDOW_SHIFT];
    u32 offset = (address & ((1 << WINDOW_SHIFT) - 1)) - WINDOW_MIDDLE;
    check_range(lane, SHARED_BASE | address, (u64)offset - array->start, array->size, access, how);
    if (UNLIKELY(array == &arrays[1] && offset - array->start + SIZE(access) > job->dynamic_high))
        job->dynamic_high = offset - array->start + SIZE(access); /* read after a probe, which has one worker */
    return offset;
}

#define EACH_CELL(cell, w, offset, access) \
    for (Cell *cell = (w)->cells + ((offset) >> job->shared_grain), \
              *last_ = (w)->cells + (((offset) + SIZE(access) - 1) >> job->shared_grain); cell <= last_; cell++)

static COLD void unwritten(Lane *lane, u32 address, u32 access, u32 how) {
    if (access & MAY_BE_UNWRITTEN) return;
    note(lane, (Report){UNWRITTEN, .site = SITE(access), .address = SHARED_BASE | address, .size = SIZE(access), .detail = how});
}

const void *kp_load_shared(Thread *t, u32 address, u32 access) {
    Lane *lane = (Lane *)t;
    Worker *w = lane->worker;
    u32 offset = shared_offset(lane, address, access, READ), written = 0;
    if (UNLIKELY(access & VOLATILE)) kp_pause(t, SITE(access), SHARED_BASE | address), acquire(lane, access);
    Stamp mine = stamp(lane, access & VOLATILE ? IN_LOCKSTEP : PLAIN, SITE(access));
    EACH_CELL(cell, w, offset, access) {
        written |= cell->write.time >= w->block_start;
        if (UNLIKELY(!ordered(lane, cell->write))) shared_conflict(lane, cell->write, 1, address, access, READ);
        /* Of many readers, keep the last and one more, from another warp if there is one. */
        Stamp last = cell->read;
        if (last.thread != t->index && last.time >= lane->horizon &&
            (!same_warp(lane, last) || cell->earlier_read.time < lane->horizon || same_warp(lane, cell->earlier_read)))
            cell->earlier_read = last;
        cell->read = mine;
    }
    /* A vector load may take in padding, so one written part is enough. */
    if (UNLIKELY(!written)) unwritten(lane, address, access, READ);
    return w->shared + offset;
}

INLINE void check_shared_write(Lane *lane, Cell *cell, u32 address, u32 access, u32 how) {
    if (UNLIKELY(!ordered(lane, cell->write))) shared_conflict(lane, cell->write, 1, address, access, how);
    if (UNLIKELY(!ordered(lane, cell->read))) shared_conflict(lane, cell->read, 0, address, access, how);
    if (UNLIKELY(!ordered(lane, cell->earlier_read))) shared_conflict(lane, cell->earlier_read, 0, address, access, how);
}

void kp_store_shared(Thread *t, u32 address, u64 low, u64 high, u32 access) {
    Lane *lane = (Lane *)t;
    Worker *w = lane->worker;
    u32 offset = shared_offset(lane, address, access, WRITE);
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
    acquire(lane, access);
    EACH_CELL(cell, w, offset, access) {
        if (cell->write.time < w->block_start) unwritten(lane, address, access, UPDATE);
        check_shared_write(lane, cell, address, access, UPDATE);
        cell->write = stamp(lane, ATOMIC, SITE(access));
    }
    return w->shared + offset;
}

/* Local memory */

u32 kp_push_frame(Thread *t, u8 *data, u32 size, u32 site) {
    if (t->depth == MAX_FRAMES) kp_stop(t, STOP_STACK, site);
    t->frames[t->depth++] = (Frame){data, size};
    return t->depth << WINDOW_SHIFT | WINDOW_MIDDLE;
}

static void *local(Thread *t, u32 address, u32 access, int write) {
    u32 index = (address >> WINDOW_SHIFT) - 1, offset = (address & ((1 << WINDOW_SHIFT) - 1)) - WINDOW_MIDDLE;
    Frame frame = index < t->depth ? t->frames[index] : (Frame){0, 0};
    check_range((Lane *)t, LOCAL_BASE | address, offset, frame.size, access, write);
    return frame.data + offset;
}

u64 kp_local(u64 address, u32 access, u32 write) { return (u64)local(&this_worker->current->thread, address, access, write); }

/* Global and constant memory */

static void allow_fast_reads(u64 index, u64 size) {
    for (int log = 0; log < 5; log++) kp.limit[log][index] = ((index << REGION_SHIFT) + size) >> log;
}

static void start_tracking(u64 index) {
    u64 bytes = ((regions[index].size >> job->global_grain) + 1) * sizeof(Stamp);
    shadows[index].writes = reserve(bytes), shadows[index].reads = reserve(bytes);
}

/* Reads of a buffer that nobody writes cannot race, so they go unrecorded. If a write follows after all,
   the caller starts again with that buffer tracked from the first access. */
static COLD void first_use(u64 index, u32 how) {
    Region *region = &regions[index];
    pthread_mutex_lock(&region_lock);
    if (region->state == FRESH) {
        if (how == READ) allow_fast_reads(index, region->size);
        else start_tracking(index);
        __atomic_store_n(&region->state, how == READ ? READ_ONLY : TRACKED, __ATOMIC_RELEASE);
    } else if (region->state == READ_ONLY && how != READ) {
        job->retrack = index;
        _exit(0);
    }
    pthread_mutex_unlock(&region_lock);
}

static void probe(u64 index, u64 offset, u64 end, u32 how) {
    Region *region = &regions[index];
    Shadow *shadow = &shadows[index];
    while (region->period && shadow->filled < end) {
        u64 at = shadow->filled % region->period;
        u64 count = MIN(MIN(region->period - at, 1 << 16), region->size - shadow->filled);
        __builtin_memcpy(shadow->data + shadow->filled, arena + region->start + at, count);
        shadow->filled += count;
    }
    if (how != WRITE) region->read_low = MIN(region->read_low, offset), region->read_high = MAX(region->read_high, end);
    if (how != READ) region->write_low = MIN(region->write_low, offset), region->write_high = MAX(region->write_high, end);
    region->atomic |= how == UPDATE;
    if (how == READ && !region->read_low) allow_fast_reads(index, region->read_high);
}

static __attribute__((noinline)) void global_conflict(Lane *lane, Stamp s, int wrote, u64 address, u32 access, u32 how) {
    int same_block = s.origin == (lane->worker->block & NO_SITE);
    u32 kind = how == UPDATE ? ATOMIC : access & VOLATILE ? IN_LOCKSTEP : PLAIN;
    if (same_block ? ordered(lane, s) : lane->worker->acquired) return;
    if (may_meet(lane, s, kind, same_block)) return;
    /* Peeking at a value that others update atomically is common, and meant. */
    if (how == READ ? s.kind == SAME_VALUE || s.kind == ATOMIC : how == UPDATE && !wrote) return;
    note(lane, (Report){RACE, .site = SITE(access), .address = address, .size = SIZE(access), .detail = how,
                        .other_site = NO_SITE, .other_block = s.origin, .other_thread = s.thread, .other_wrote = wrote});
}

INLINE void track(Lane *lane, Shadow *shadow, u64 address, u64 offset, u32 access, u32 how, int same) {
    u32 kind = same ? SAME_VALUE : how == UPDATE ? ATOMIC : access & VOLATILE ? IN_LOCKSTEP : PLAIN;
    Stamp mine = stamp(lane, kind, lane->worker->block);
    u64 last = (offset + SIZE(access) - 1) >> job->global_grain;
    if (how == READ && !shadow->was_read) shadow->was_read = 1;
    for (u64 i = offset >> job->global_grain; i <= last; i++) {
        Stamp write = shadow->writes[i]; /* a stamp is one word, so other workers never see half of one */
        if (how != READ) shadow->writes[i] = mine;
        if (same) continue;
        if (write.time) global_conflict(lane, write, 1, address, access, how);
        if (!shadow->was_read) continue;
        Stamp read = shadow->reads[i];
        if (how != READ && read.time) global_conflict(lane, read, 0, address, access, how);
        if (how == READ && (!read.time || (read.origin == mine.origin && ordered(lane, read)))) shadow->reads[i] = mine;
    }
}

INLINE u8 *reach_global(Lane *lane, u64 address, u32 access, u32 how, u64 low, u64 high) {
    u64 index = address >> REGION_SHIFT, offset = address - (index << REGION_SHIFT);
    if (UNLIKELY(index >= job->region_count)) bad_access(lane, OUT_OF_BOUNDS, address, access, how);
    Region *region = &regions[index];
    check_range(lane, address, offset, region->size, access, how);
    if (UNLIKELY(how == UPDATE || access & VOLATILE)) {
        take_turn(lane->worker);
        if (how != UPDATE) kp_pause(&lane->thread, SITE(access), how == READ ? address : 0);
        if (how != WRITE) acquire(lane, access);
    }
    u8 *p = shadows[index].data + offset;
    if (UNLIKELY(region->state == FRESH || (region->state == READ_ONLY && how != READ))) first_use(index, how);
    u64 state = __atomic_load_n(&region->state, __ATOMIC_ACQUIRE);
    if (UNLIKELY(state == READ_ONLY && how != READ)) first_use(index, how);
    if (state == TRACKED) track(lane, &shadows[index], address, offset, access, how, how == WRITE && holds(p, low, high, access));
    else if (state == PROBED) probe(index, offset, offset + SIZE(access), how);
    else if (state == CONSTANT && how != READ) bad_access(lane, READ_ONLY_WRITE, address, access, how);
    if (how != READ && region->marks)
        for (u64 i = offset >> region->mark_shift; i <= (offset + SIZE(access) - 1) >> region->mark_shift; i++)
            arena[region->marks + i] = 1;
    return p;
}

/* Generic addresses */

const void *kp_load(Thread *t, u64 address, u32 access) {
    if (address >> 32 == SHARED_BASE >> 32) return kp_load_shared(t, address, access);
    if (address >> 32 == LOCAL_BASE >> 32) return local(t, address, access, READ);
    return reach_global((Lane *)t, address, access, READ, 0, 0);
}

u64 kp_load_near(u64 address, u32 access, s32 offset) {
    return (u64)kp_load(&this_worker->current->thread, address + offset, access) - offset;
}

#ifdef X86_64_ASSEMBLY
/* Takes a function and three arguments from the stack, and leaves the result there. */
#define VECTORS ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
__asm__(".text\n .globl kp_preserving\n .type kp_preserving, @function\n"
        "kp_preserving: push %rbp; mov %rsp, %rbp\n"
        "  push %rax; push %rcx; push %rdx; push %rsi; push %rdi; push %r8; push %r9; push %r10; push %r11\n"
        "  sub $256, %rsp; and $-16, %rsp\n" VECTORS "movaps %xmm\\n, 16 * \\n(%rsp)\n .endr\n"
        "  mov 32(%rbp), %rdi; mov 24(%rbp), %esi; mov 16(%rbp), %edx; call *40(%rbp); mov %rax, 40(%rbp)\n"
        VECTORS "movaps 16 * \\n(%rsp), %xmm\\n\n .endr\n"
        "  lea -72(%rbp), %rsp\n"
        "  pop %r11; pop %r10; pop %r9; pop %r8; pop %rdi; pop %rsi; pop %rdx; pop %rcx; pop %rax; pop %rbp\n"
        "  ret $24\n");
#endif

void kp_store(Thread *t, u64 address, u64 low, u64 high, u32 access) {
    if (address >> 32 == SHARED_BASE >> 32) return kp_store_shared(t, address, low, high, access);
    put(address >> 32 == LOCAL_BASE >> 32 ? local(t, address, access, WRITE)
                                          : reach_global((Lane *)t, address, access, WRITE, low, high), low, high, access);
}

void *kp_atomic(Thread *t, u64 address, u32 access) {
    if (address >> 32 == SHARED_BASE >> 32) return update_shared((Lane *)t, address, access);
    if (address >> 32 == LOCAL_BASE >> 32) return local(t, address, access, UPDATE);
    return reach_global((Lane *)t, address, access, UPDATE, 0, 0);
}

/* An asynchronous copy lands as late as it may, so that a missing wait shows. */
void kp_copy_async(Thread *t, u32 to, u64 from, u32 bytes, u32 access) {
    Lane *lane = (Lane *)t;
    u64 data[2] = {0, 0};
    u32 offset = shared_offset(lane, to, access, WRITE);
    EACH_CELL(cell, lane->worker, offset, access) check_shared_write(lane, cell, to, access, WRITE);
    if (bytes >= SIZE(access)) __builtin_memcpy(data, load(from, access), SIZE(access));
    else for (u32 i = 0; i < bytes; i++) ((u8 *)data)[i] = *(u8 *)load(from + i, access & ~LOG_SIZE);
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
        if ((s32)(lane->copy_group - copy->group) > groups_left) kp_store_shared(t, copy->to, copy->low, copy->high, copy->access);
        else lane->copies[kept++] = *copy;
    lane->copy_count = kept;
}

static void map_memory(void) {
    regions = (Region *)(arena + job->regions);
    shadows = reserve(job->region_count * sizeof(Shadow));
    __builtin_memcpy(arrays + 1, arena + job->arrays, job->array_count * sizeof(Array));
    for (u64 i = 0; i < job->region_count; i++) {
        Region *region = &regions[i];
        shadows[i].data = region->state == PROBED ? reserve(region->size) : arena + region->start;
        kp.delta[i] = (u64)shadows[i].data - (i << REGION_SHIFT);
        if (region->state == TRACKED) start_tracking(i);
        if (region->state == UNTRACKED || region->state == CONSTANT) allow_fast_reads(i, region->size);
    }
    kp.params = shadows[PARAM_REGION].data;
}
