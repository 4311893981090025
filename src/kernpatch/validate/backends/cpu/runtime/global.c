/* Global and constant memory: bounds, races, what was written, and probing. */
#include "access.h"

Machine kp;

typedef struct {
    u8 *data;
    Stamp *writes, *reads;
    u32 *read_sites; /* in a tiled kernel */
    u8 *is_filled; /* by chunk */
    u64 filled;    /* all bytes before this one */
    int was_read;
} Shadow;

static Region *regions;
static Shadow *shadows;
static u32 *fences; /* by block: the time of its last fence that other blocks see */
static pthread_mutex_t region_lock = PTHREAD_MUTEX_INITIALIZER;

static void allow_fast_reads(u64 index, u64 size) {
    for (int log = 0; log < 5; log++) kp.limit[log][index] = ((index << REGION_SHIFT) + size) >> log;
}

static void start_tracking(u64 index) {
    u64 bytes = ((regions[index].size >> job->global_grain) + 1) * sizeof(Stamp);
    shadows[index].writes = reserve(bytes), shadows[index].reads = reserve(bytes);
    if (job->tiled) shadows[index].read_sites = reserve(bytes / 2);
}

static void allow_single_writes(u64 index) {
    Region *region = &regions[index];
    u64 log = region->mark_shift;
    populate(arena + region->start, region->size);
    if (log < 5) kp.once[log][index] = ((index << REGION_SHIFT) + region->size) >> log;
}

static COLD NORETURN void track_next_time(u64 index) {
    job->retrack = index;
    _exit(0);
}

/* No race is possible in a buffer that nobody writes, or that nobody reads and whose elements are written once.
   Such accesses go unrecorded. If another follows after all, the caller starts again with that buffer tracked
   from the first access. A small buffer costs less to track than that. */
enum { SMALL = 1 << 16 };
static COLD void first_use(u64 index, u32 how, u32 access) {
    Region *region = &regions[index];
    int once = how == WRITE && !(access & VOLATILE) && region->marks && region->size > SMALL;
    pthread_mutex_lock(&region_lock);
    if (region->state == FRESH) {
        if (how == READ) allow_fast_reads(index, region->size);
        else if (once) allow_single_writes(index);
        else start_tracking(index);
        __atomic_store_n(&region->state, how == READ ? READ_ONLY : once ? WRITTEN_ONCE : TRACKED, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&region_lock);
}

/* A probed region is filled piece by piece, so that a far access costs no more than a near one. */
enum { CHUNK = 1 << 12 };
static void fill_chunk(Region *region, Shadow *shadow, u64 chunk) {
    u64 end = MIN((chunk + 1) * CHUNK, region->size);
    for (u64 at = chunk * CHUNK, count; region->period && at < end; at += count) {
        count = MIN(region->period - at % region->period, end - at);
        __builtin_memcpy(shadow->data + at, arena + region->start + at % region->period, count);
    }
    shadow->is_filled[chunk] = 1;
    while (shadow->is_filled[shadow->filled / CHUNK]) shadow->filled += CHUNK;
}

static void probe(Lane *lane, u64 index, u64 offset, u64 end, u32 how) {
    Region *region = &regions[index];
    Shadow *shadow = &shadows[index];
    /* A fresh page costs as much as a thousand turns of a loop. */
    if (!shadow->is_filled[offset / CHUNK] && !(++lane->worker->ticks & 0xfff)) check_time(lane, NO_SITE);
    if (job->together) pthread_mutex_lock(&region_lock); /* any other probe has one worker */
    if (!shadow->is_filled[offset / CHUNK]) fill_chunk(region, shadow, offset / CHUNK);
    if (how != WRITE) region->read_low = MIN(region->read_low, offset), region->read_high = MAX(region->read_high, end);
    if (how != READ)
        region->write_low = MIN(region->write_low, offset), region->write_high = MAX(region->write_high, end);
    region->atomic |= how == UPDATE;
    if (how != READ && job->sample && job->store_count++ < job->store_room)
        ((Store *)(arena + job->stores))[job->store_count - 1] = (Store){index << REGION_SHIFT | offset, end - offset};
    if (how == READ && !region->read_low) allow_fast_reads(index, MIN(region->read_high, shadow->filled));
    if (job->together) pthread_mutex_unlock(&region_lock);
}

void kp_fence(Thread *t) {
    Worker *w = ((Lane *)t)->worker;
    fences[w->block & NO_SITE] = w->now++;
}

static __attribute__((noinline)) void global_conflict(Lane *lane, Stamp s, int wrote, u64 address, u32 access,
                                                      u32 how) {
    int same_block = s.origin == (lane->worker->block & NO_SITE);
    u32 kind = how == UPDATE ? ATOMIC : access & VOLATILE ? IN_LOCKSTEP : PLAIN;
    if (same_block && ordered(lane, s)) {
        if (wrote && how == READ) check_synced(lane, s, address, access, NO_SITE);
        return;
    }
    int released = !wrote || !job->has_fence || s.kind == ATOMIC || s.time <= fences[s.origin];
    if (!same_block && lane->worker->acquired && released) return;
    if (may_meet(lane, s, kind, same_block)) return;
    /* Peeking at a value that others update atomically is common, and meant. */
    if (how == READ ? s.kind == SAME_VALUE || s.kind == ATOMIC : how == UPDATE && !wrote) return;
    note(lane,
         (Report){RACE, .site = SITE(access), .address = address, .size = SIZE(access), .detail = how,
                  .other_site = NO_SITE, .other_block = s.origin, .other_thread = s.thread, .other_wrote = wrote});
}

/* Where a tile is smaller than its block, spare threads load what another does, and never store. */
INLINE int is_spare(Lane *lane, Shadow *shadow, u64 i, u32 access) {
    Stamp read = shadow->reads[i];
    return read.time && read.origin == (lane->worker->block & NO_SITE) && shadow->read_sites[i] == SITE(access) &&
           !ordered(lane, read);
}

INLINE void track(Lane *lane, Shadow *shadow, u64 address, u64 offset, u32 access, u32 how, int same) {
    u32 kind = same ? SAME_VALUE : how == UPDATE ? ATOMIC : access & VOLATILE ? IN_LOCKSTEP : PLAIN;
    Stamp mine = stamp(lane, kind, lane->worker->block);
    u64 last = (offset + SIZE(access) - 1) >> job->global_grain;
    if (how == READ && !shadow->was_read) shadow->was_read = 1;
    for (u64 i = offset >> job->global_grain; i <= last; i++) {
        if (UNLIKELY(job->tiled) && how == READ && is_spare(lane, shadow, i, access)) continue;
        Stamp write = shadow->writes[i]; /* a stamp is one word, so other workers never see half of one */
        /* A plain write still races with the updates of other threads, after one of its own. */
        if (how == WRITE || (how == UPDATE && !(write.time && write.kind == PLAIN))) shadow->writes[i] = mine;
        if (same) continue;
        if (write.time) global_conflict(lane, write, 1, address, access, how);
        if (!shadow->was_read) continue;
        Stamp read = shadow->reads[i];
        if (how != READ && read.time) global_conflict(lane, read, 0, address, access, how);
        if (how == READ && (!read.time || (read.origin == mine.origin && ordered(lane, read)))) {
            shadow->reads[i] = mine;
            if (UNLIKELY(job->tiled)) shadow->read_sites[i] = SITE(access);
        }
    }
}

INLINE u8 *reach_global(Lane *lane, u64 address, u32 access, u32 how, u64 low, u64 high) {
    u64 index = address >> REGION_SHIFT, offset = address - (index << REGION_SHIFT);
    if (UNLIKELY(index == HEAP_REGION)) return on_heap(lane, address, access, how);
    if (UNLIKELY(index >= job->region_count)) bad_access(lane, OUT_OF_BOUNDS, address, access, how);
    Region *region = &regions[index];
    check_range(lane, address, offset, region->size, access, how);
    if (UNLIKELY(how == UPDATE || access & VOLATILE)) {
        take_turn(lane->worker);
        if (how != UPDATE) kp_pause(&lane->thread, SITE(access), how == READ ? address : 0);
        if (how != WRITE) acquire(lane, access);
    }
    u8 *p = shadows[index].data + offset;
    if (UNLIKELY(region->state == FRESH)) first_use(index, how, access);
    u64 state = __atomic_load_n(&region->state, __ATOMIC_ACQUIRE);
    if (UNLIKELY(state == READ_ONLY ? how != READ : state == WRITTEN_ONCE && (how != WRITE || access & VOLATILE)))
        track_next_time(index);
    if (state == TRACKED)
        track(lane, &shadows[index], address, offset, access, how, how == WRITE && holds(p, low, high, access));
    else if (state == PROBED) probe(lane, index, offset, offset + SIZE(access), how);
    else if (state == CONSTANT && how != READ) bad_access(lane, READ_ONLY_WRITE, address, access, how);
    if (how != READ && region->marks)
        for (u64 i = offset >> region->mark_shift; i <= (offset + SIZE(access) - 1) >> region->mark_shift; i++) {
            if (state == WRITTEN_ONCE && arena[region->marks + i]) track_next_time(index);
            arena[region->marks + i] = 1;
        }
    return p;
}

/* Give each logged store what its place holds in the end. */
static void read_stores(void) {
    Store *stores = (Store *)(arena + job->stores);
    for (Store *store = stores; store < stores + MIN(job->store_count, job->store_room); store++)
        __builtin_memcpy(store->data, (u8 *)(store->address + kp.delta[store->address >> REGION_SHIFT]), store->size);
}

static void map_memory(void) {
    fences = reserve_sparse((NO_SITE + 1) * sizeof(u32));
    regions = (Region *)(arena + job->regions);
    shadows = reserve(job->region_count * sizeof(Shadow));
    for (u64 i = 0; i < job->region_count; i++) {
        Region *region = &regions[i];
        shadows[i].data = region->state == PROBED ? reserve_sparse(region->size) : arena + region->start;
        if (region->state == PROBED) shadows[i].is_filled = reserve_sparse(region->size / CHUNK + 2);
        kp.delta[i] = (u64)shadows[i].data - (i << REGION_SHIFT);
        kp.marks[i] = (u64)arena + region->marks - (i << REGION_SHIFT >> region->mark_shift);
        if (region->state == TRACKED) start_tracking(i);
        if (region->state == UNTRACKED || region->state == CONSTANT) allow_fast_reads(i, region->size);
    }
    kp.params = shadows[PARAM_REGION].data;
}
