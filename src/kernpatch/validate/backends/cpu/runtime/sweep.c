/* Runs one block of a kernel that loops over its own threads (sweep.py). One lane stands for each in turn. */
#include "runner.h"

/* Every thread has exited or waits at a barrier. Returns whether any goes on. */
int kp_release(Thread *t, const void *parked, u64 stride) {
#define STOP(i) ((const Stop *)((const u8 *)parked + (i) * stride))
    Lane *lane = (Lane *)t;
    Worker *w = lane->worker;
    u32 first = 0, other = 0;
    while (first < w->thread_count && STOP(first)->at == EXITED) first++;
    if (first == w->thread_count) return 0;
    u32 at = STOP(first)->at;
    /* Each thread has its own fuel, so a large block would get far before the first of them ran out. */
    if (((w->ticks += w->thread_count) & 0x3fff) < w->thread_count) check_time(lane, STOP(first)->site);
    while (other < w->thread_count &&
           (STOP(other)->at == at || (STOP(other)->at == EXITED && !(STOP(other)->passed >> (at - 1) & 1))))
        other++;
    if (other < w->thread_count) {
        t->index = first;
        note(lane, (Report){STOP(other)->at == EXITED ? SKIPPED_BARRIER : SPLIT_BARRIER, .site = STOP(first)->site,
                            .other_site = STOP(other)->site, .other_thread = other});
    }
    lane->horizon = w->last_barrier = ++w->now;
    return 1;
#undef STOP
}

static void run_sweep(void) {
    Worker *w = this_worker;
    kernel(&w->lanes->thread);
    switch_context(&w->lanes->context, &w->scheduler);
}

/* On a fiber all the same, so that a fault can leave it. */
static void sweep_block(Worker *w) {
    Lane *lane = w->current = w->lanes;
    start_block(w);
    start_on(lane, w->free_stacks[0]);
    make_context(&lane->context, lane->stack, job->stack, run_sweep);
    switch_context(&w->scheduler, &lane->context);
}
