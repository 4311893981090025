/* Instructions that the lanes of a warp run together, and barriers in shared memory. */
#ifndef WARP_H
#define WARP_H
#include "kernel.h"

#define EACH_LANE(lane, mask) \
    for (u32 left_ = (mask), lane; left_ && (lane = __builtin_ctz(left_), 1); left_ &= left_ - 1)
#define COLLECTIVE(name) static inline void name(Thread *const *lanes, u32 mask, u32 argument)

enum { SHFL_UP, SHFL_DOWN, SHFL_BFLY, SHFL_IDX };
COLLECTIVE(shuffle) {
    EACH_LANE(lane, mask) {
        Thread *t = lanes[lane];
        s32 b = t->in[1] & 31, segment = t->in[2] >> 8 & 31;
        s32 first = lane & segment, last = first | (t->in[2] & 31 & ~segment);
        s32 from = argument == SHFL_UP     ? lane - b
                   : argument == SHFL_DOWN ? lane + b
                   : argument == SHFL_BFLY ? lane ^ b
                                           : (u32)(first | (b & ~segment));
        t->out[1] = argument == SHFL_UP ? from >= last : from <= last;
        if (!t->out[1]) from = lane;
        t->undefined = !(mask >> from & 1);
        t->out[0] = t->undefined ? kp.poison : lanes[from]->in[0];
    }
}

COLLECTIVE(ballot) {
    u32 votes = 0;
    EACH_LANE(lane, mask) votes |= lanes[lane]->in[0] << lane;
    EACH_LANE(lane, mask) lanes[lane]->out[0] = votes, lanes[lane]->out[1] = mask;
}

COLLECTIVE(match) {
    EACH_LANE(lane, mask) {
        Thread *t = lanes[lane];
        t->out[0] = 0, t->out[1] = mask;
        EACH_LANE(other, mask)
            t->out[0] |= (u32)(lanes[other]->in[0] == t->in[0] && lanes[other]->in[1] == t->in[1]) << other;
    }
}

#define REDUCTION(name, T, combined) \
    COLLECTIVE(name) { \
        T a = lanes[__builtin_ctz(mask)]->in[0]; \
        EACH_LANE(lane, mask & (mask - 1)) { \
            T b = lanes[lane]->in[0]; \
            a = combined; \
        } \
        EACH_LANE(lane, mask) lanes[lane]->out[0] = a; \
    }
REDUCTION(reduce_add, u32, a + b)
REDUCTION(reduce_and, u32, a &b)
REDUCTION(reduce_or, u32, a | b)
REDUCTION(reduce_xor, u32, a ^ b)
REDUCTION(reduce_min_u32, u32, MIN(a, b))
REDUCTION(reduce_max_u32, u32, MAX(a, b))
REDUCTION(reduce_min_s32, s32, MIN(a, b))
REDUCTION(reduce_max_s32, s32, MAX(a, b))

/* The 64 bits of an mbarrier are opaque to a kernel. */
typedef struct {
    u64 pending : 20, expected : 20, : 23, phase : 1;
} Mbarrier;

static inline u64 mbarrier_arrive(Mbarrier *m, u32 count, int drop) {
    Mbarrier before = *m;
    if (drop) m->expected -= count;
    m->pending -= count;
    if (!m->pending) m->pending = m->expected, m->phase ^= 1;
    return CAST(Mbarrier, u64, before);
}

#endif
