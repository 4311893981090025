/* Runs one block. A thread runs until it must wait, and the order of threads is always the same. */
#include "runner.h"
#include "warp.h"

static __thread Worker *this_worker;
static void run_fiber(void);

static inline Lane *lane_of(Warp *warp, u32 lane) { return (Lane *)warp->lanes[lane]; }

static inline Lane *take_ready(Warp *warp) {
    Lane *next = lane_of(warp, __builtin_ctz(warp->ready));
    warp->ready &= warp->ready - 1;
    return next->worker->current = next;
}

static inline void start_on(Lane *lane, char *stack) {
    lane->warp->unstarted &= ~(1u << lane->thread.lane);
    lane->stack = stack;
    lane->thread.stack_end = stack + job->stack / 2;
    lane->thread.depth = lane->thread.passed = lane->thread.clock = 0;
    lane->horizon = lane->worker->block_start + 1;
    lane->copy_count = lane->polled = lane->allocations = 0;
}

/* Leave `from` for the warp's next ready lane, or for the scheduler. */
static void pass_on(Worker *w, Warp *warp, Context *from) {
    Context *to = &w->scheduler;
    if (warp->ready) {
        Lane *next = take_ready(warp);
        if (warp->unstarted >> next->thread.lane & 1) {
            start_on(next, w->free_stacks[--w->free_count]);
            make_context(&next->context, next->stack, job->stack, run_fiber);
        }
        to = &next->context;
    }
    switch_context(from, to);
}

void kp_exit(Thread *t) {
    Lane *lane = (Lane *)t;
    Worker *w = lane->worker;
    lane->warp->live &= ~(1u << t->lane);
    w->progress = 1;
    w->free_stacks[w->free_count++] = lane->stack;
    /* The scheduler starts a new thread, which may get the stack that this one still stands on. */
    if (lane->warp->ready & -lane->warp->ready & lane->warp->unstarted) switch_context(&lane->context, &w->scheduler);
    else pass_on(w, lane->warp, &lane->context);
    __builtin_unreachable();
}

static void run_fiber(void) {
    Lane *lane = this_worker->current;
    Warp *warp = lane->warp;
    for (;;) {
        kernel(&lane->thread);
        if (!(warp->ready & -warp->ready & warp->unstarted)) kp_exit(&lane->thread);
        warp->live &= ~(1u << lane->thread.lane);
        char *stack = lane->stack; /* threads that never wait share one fiber */
        start_on(lane = take_ready(warp), stack);
    }
}

static inline void wait_in(Lane *lane, u32 *set, u32 site) {
    lane->site = site;
    *set |= 1u << lane->thread.lane;
    pass_on(lane->worker, lane->warp, &lane->context);
}

static NORETURN void abandon(Lane *lane) {
    lane->worker->abandoned = 1;
    switch_context(&lane->context, &lane->worker->scheduler);
    __builtin_unreachable();
}

void kp_meet(Thread *t, u32 mask, Collective *collective, u32 argument, u32 site) {
    Lane *lane = (Lane *)t;
    if (!(mask >> t->lane & 1)) note(lane, (Report){NOT_IN_MASK, .site = site, .detail = mask});
    lane->mask = mask | 1u << t->lane, lane->collective = collective, lane->argument = argument;
    wait_in(lane, &lane->warp->meeting, site);
}

/* Let the other lanes catch up, as in a converged warp. Returns the lanes that go on together.
   Polling the same address twice is the only pause that does not count as progress. */
u32 kp_pause(Thread *t, u32 site, u64 polled) {
    Lane *lane = (Lane *)t;
    Worker *w = lane->worker;
    if (!polled || polled != lane->polled) w->progress = 1;
    lane->polled = polled;
    if (!(++w->ticks & 0xfff)) check_time(lane, site);
    wait_in(lane, &lane->warp->paused, site);
    return lane->mask;
}

u32 kp_barrier(Thread *t, u32 id, u32 count, u32 how, u32 vote, u64 bit, u32 site) {
    Lane *lane = (Lane *)t;
    if (id > 15 || count % 32) fail(lane, (Report){BAD_BARRIER, .site = site, .detail = id, .size = count});
    if (!(++lane->worker->ticks & 0xfff)) check_time(lane, site);
    lane->barrier = id, lane->count = count, lane->how = how, lane->argument = vote, lane->barrier_bit = bit;
    wait_in(lane, &lane->warp->at_barrier, site);
    return lane->argument;
}

/* Called every FUEL turns of a loop, and on every turn while a long-running thread is watched.
   `state` sums up the registers that could end the loop: if it stays the same, nothing will. */
u64 kp_tick(u64 state, u32 site, u32 head_and_kind) {
    enum { REPEATS = 2048 };
    u32 head = head_and_kind / 4, kind = head_and_kind % 4;
    Lane *lane = this_worker->current;
    Watch *watch = &lane->worker->lanes[lane->thread.index].watch;
    if (watch->block != lane->worker->block) watch->block = lane->worker->block, watch->ticks = watch->window = 0;
    lane->worker->ticks += watch->window ? 1 : 64;
    if ((lane->worker->ticks & 0xfff) < (watch->window ? 1 : 64)) check_time(lane, site);
    if (!watch->window) {
        if (kind == LOOP_POLLS && !job->parked_bytes) {
            lane->worker->progress |= state != lane->poll_state;
            lane->poll_state = state;
            wait_in(lane, &lane->warp->paused, site);
        }
        watch->ticks++;
        if (watch->ticks < 4 || watch->ticks & (watch->ticks - 1)) return FUEL;
        watch->site = watch->head = NO_SITE, watch->window = watch->ticks * 32, watch->repeats = 0;
    }
    if (site == watch->site && state == watch->state && kind == LOOP_WATCHED) {
        if (++watch->repeats == REPEATS) fail(lane, (Report){ENDLESS_LOOP, .site = site});
        watch->window = watch->ticks * 32;
    } else if (head < watch->head || site >= watch->site) { /* not a loop inside the watched one */
        watch->site = site, watch->head = head, watch->state = state, watch->repeats = 0;
    }
    return --watch->window ? 0 : FUEL;
}

static void add_seen(Seen *to, Seen more) {
    if (more.outcomes & LESS && (!(to->outcomes & LESS) || more.below > to->below)) to->below = more.below;
    if (more.outcomes & GREATER && (!(to->outcomes & GREATER) || more.above < to->above)) to->above = more.above;
    to->outcomes |= more.outcomes;
}

u64 kp_watch(u64 difference, u32 slot, u32 unused) {
    f64 d = F64(difference);
    add_seen(&this_worker->seen[slot], (Seen){d < 0 ? LESS : d > 0 ? GREATER : d == 0 ? EQUAL : UNORDERED, d, d});
    return 0;
}

static void order_lanes(Worker *w, Warp *warp, u32 mask) {
    u32 now = ++w->now, horizon = 0;
    if (w->acquired) {
        EACH_LANE(i, mask) horizon = MAX(horizon, lane_of(warp, i)->horizon);
        EACH_LANE(i, mask) lane_of(warp, i)->horizon = horizon;
    }
    if (mask == warp->live) {
        EACH_LANE(i, mask) lane_of(warp, i)->warp_horizon = now;
        return;
    }
    u32 seen[32] = {0};
    EACH_LANE(i, mask)
        EACH_LANE(j, ~mask) seen[j] = MAX(seen[j], lane_of(warp, i)->seen[j]);
    EACH_LANE(i, mask) seen[i] = now;
    EACH_LANE(i, mask) __builtin_memcpy(lane_of(warp, i)->seen, seen, sizeof seen);
}

/* Run each warp instruction whose lanes have all arrived or exited. */
static void hold_meetings(Worker *w, Warp *warp) {
    for (u32 left = warp->meeting; left;) {
        Lane *first = lane_of(warp, __builtin_ctz(left));
        u32 mask = first->mask & warp->live, agreed = 0;
        EACH_LANE(i, mask & warp->meeting) {
            Lane *lane = lane_of(warp, i);
            if (lane->collective == first->collective && lane->argument == first->argument &&
                (lane->mask & warp->live) == mask)
                agreed |= 1u << i;
        }
        left &= ~agreed;
        if (agreed != mask) continue;
        if (first->collective) first->collective(warp->lanes, mask, first->argument);
        order_lanes(w, warp, mask);
        EACH_LANE(i, mask) {
            Lane *lane = lane_of(warp, i);
            if (!first->collective) lane->synced = w->now;
            if (UNLIKELY(lane->thread.undefined) && !job->undefined) job->undefined = lane->site + 1;
        }
        warp->meeting &= ~mask, warp->ready |= mask;
    }
}

/* The lanes that are furthest behind go first, unless they only spin. */
static void end_pauses(Warp *warp, int all) {
    do {
        u32 site = ~0u, group = 0;
        EACH_LANE(i, warp->paused) site = MIN(site, lane_of(warp, i)->site);
        EACH_LANE(i, warp->paused) group |= (u32)(lane_of(warp, i)->site == site) << i;
        EACH_LANE(i, group) lane_of(warp, i)->mask = group;
        warp->paused &= ~group, warp->ready |= group;
    } while (all && warp->paused);
}

static inline Lane *first_live(Warp *warp) { return lane_of(warp, __builtin_ctz(warp->live)); }

/* A warp arrives at a barrier when all its live lanes have. */
static void arrive(Worker *w, Warp *warp) {
    Lane *first = first_live(warp);
    EACH_LANE(i, warp->live)
        if (lane_of(warp, i)->barrier != first->barrier) return;
    w->arrivals[first->barrier] += 32;
    if ((first->how & BAR_OPERATION) == BAR_ARRIVE) warp->ready = warp->live, warp->at_barrier = 0;
    else warp->arrived = 1;
}

/* Returns whether any lane ran. */
static int run_warp(Worker *w, Warp *warp) {
    int ran = 0, before = w->progress;
    while (!w->abandoned) {
        if (warp->ready) {
            w->progress = 0, ran = 1;
            pass_on(w, warp, &w->scheduler);
            warp->idle_rounds = w->progress ? 0 : warp->idle_rounds + 1;
            before |= w->progress;
            continue;
        }
        hold_meetings(w, warp);
        if (warp->ready) continue;
        if (warp->paused) {
            int starving = warp->idle_rounds >= 4 || !(++warp->rounds & 0xfff);
            end_pauses(warp, starving);
            if (starving) break;
        } else if (warp->live && warp->at_barrier == warp->live && !warp->arrived) {
            arrive(w, warp);
            if (!warp->ready) break;
        } else {
            break;
        }
    }
    w->progress = before;
    return ran;
}

/* A thread may exit before a barrier. It may not go round it, or wait at another one. */
static void check_convergence(Worker *w, Lane *first) {
    for (Lane *lane = w->lanes; lane < w->lanes + w->thread_count; lane++) {
        int live = lane->warp->live >> lane->thread.lane & 1;
        if (live ? lane->site == first->site : !(lane->thread.passed & first->barrier_bit)) continue;
        note(first, (Report){live ? SPLIT_BARRIER : SKIPPED_BARRIER, .site = first->site, .other_site = lane->site,
                             .other_thread = lane->thread.index});
        return;
    }
}

static void release_barrier(Worker *w, Lane *first) {
    u32 id = first->barrier, operation = first->how & BAR_OPERATION, now = ++w->now, votes = 0, voters = 0;
    u32 warps = 0;
    if (!first->count) w->last_barrier = now;
    if (!first->count && first->how & BAR_ALIGNED) check_convergence(w, first);
    for (u32 i = 0; i < w->warp_count; i++)
        warps |= (u32)(w->warps[i].arrived && first_live(&w->warps[i])->barrier == id) << i;
    if (operation != BAR_SYNC)
        EACH_LANE(i, warps)
            EACH_LANE(j, w->warps[i].live) votes += lane_of(&w->warps[i], j)->argument, voters++;
    u32 result = operation == BAR_AND ? votes == voters : operation == BAR_OR ? votes > 0 : votes;
    EACH_LANE(i, warps) {
        Warp *warp = &w->warps[i];
        EACH_LANE(j, warp->live) lane_of(warp, j)->horizon = now, lane_of(warp, j)->argument = result;
        warp->ready = warp->live, warp->at_barrier = warp->arrived = 0;
    }
    w->arrivals[id] = 0, w->progress = 1;
}

static int release_barriers(Worker *w, u32 live_warps) {
    int released = 0;
    for (Warp *warp = w->warps; warp < w->warps + w->warp_count; warp++) {
        if (!warp->arrived) continue;
        Lane *first = first_live(warp);
        if (w->arrivals[first->barrier] >= (first->count ? first->count : 32 * live_warps))
            release_barrier(w, first), released = 1;
    }
    return released;
}

/* Name a thread that is stuck, and one that it waits for. */
static void report_deadlock(Worker *w) {
    Lane *stuck = 0, *other = 0;
    for (Warp *warp = w->warps; warp < w->warps + w->warp_count; warp++)
        if (warp->meeting && (!stuck || !stuck->warp->meeting)) stuck = lane_of(warp, __builtin_ctz(warp->meeting));
        else if (warp->live && !stuck) stuck = first_live(warp);
    for (Lane *lane = w->lanes; lane < w->lanes + w->thread_count; lane++)
        if (lane->warp->live >> lane->thread.lane & 1 && lane->site != stuck->site &&
            (!other || (lane->warp == stuck->warp && other->warp != stuck->warp)))
            other = lane;
    end_launch_at(stuck, (Report){DEADLOCK, .site = stuck->site, .detail = stuck->warp->meeting ? stuck->mask : 0,
                                  .other_site = other ? other->site : NO_SITE,
                                  .other_thread = other ? other->thread.index : 0});
}

static void start_block(Worker *w) {
    u64 block = w->block;
    if (job->sample > 1) block = (u128)block * (job->grid[0] * job->grid[1] * job->grid[2] - 1) / (job->sample - 1);
    w->ctaid[0] = block % job->grid[0];
    w->ctaid[1] = block / job->grid[0] % job->grid[1];
    w->ctaid[2] = block / job->grid[0] / job->grid[1];
    w->block_start = w->last_barrier = ++w->now;
    w->now++; /* the driver's writes have the time before */
    w->acquired = 0;
    __builtin_memset(w->shared, 0xff, job->shared_bytes); /* NaN in every floating type */
    __builtin_memset(w->shared + job->zeroed_start, 0, job->zeroed_size);
    for (u64 at = 0; at < job->zeroed_size; at += 1 << job->shared_grain)
        w->cells[(job->zeroed_start + at) >> job->shared_grain].write.time = w->block_start;
}

static void run_block(Worker *w) {
    start_block(w);
    for (u32 i = 0; i < w->warp_count; i++) {
        Warp *warp = &w->warps[i];
        u32 count = w->thread_count - 32 * i;
        warp->live = warp->unstarted = warp->ready = count >= 32 ? ~0u : (1u << count) - 1;
        warp->idle_rounds = warp->rounds = 0;
    }
    __builtin_memset(w->arrivals, 0, sizeof w->arrivals);
    for (u64 idle_passes = 0;;) {
        u32 ran = 0, live_warps = 0;
        w->progress = 0;
        for (Warp *warp = w->warps; warp < w->warps + w->warp_count; warp++) {
            ran |= run_warp(w, warp);
            live_warps += warp->live != 0;
        }
        if (w->abandoned || !live_warps) return;
        if (!release_barriers(w, live_warps) && !ran) return report_deadlock(w);
        if (w->progress) idle_passes = 0;
        else if (job->together) usleep(50);
        else if (++idle_passes > 16 * FUEL) /* long enough for a loop that counts to have ticked */
            return end_launch_at(w->current, (Report){ENDLESS_WAIT, .site = w->current->site});
    }
}
