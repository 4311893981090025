/* What translated kernels and the runner share. No system header: each costs compile time. */
#ifndef KERNEL_H
#define KERNEL_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define COLD __attribute__((cold, noinline))
#define NORETURN __attribute__((noreturn))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define CAST(from, to, x) (((union { from a; to b; }){.a = (x)}).b)
#define F32(x) CAST(u32, f32, x)
#define F64(x) CAST(u64, f64, x)
#define B32(x) CAST(f32, u32, x)
#define B64(x) CAST(f64, u64, x)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* An address holds its region in the top 16 bits, so that no overrun reaches another buffer. Shared and
   local addresses have 32 bits: a window for each array or frame, with the data in its middle.
   layout.py has the same numbers. */
enum { REGION_SHIFT = 48, REGIONS = 1 << 16, WINDOW_SHIFT = 22, WINDOWS = 512, WINDOW_MIDDLE = 1 << 21 };
enum { NULL_REGION, SHARED_REGION, LOCAL_REGION, PARAM_REGION, GRID_REGION };
#define SHARED_BASE ((u64)SHARED_REGION << REGION_SHIFT)
#define LOCAL_BASE ((u64)LOCAL_REGION << REGION_SHIFT)

/* An access is described by one word: its instruction, these flags and the logarithm of its size. */
enum { LOG_SIZE = 7, VOLATILE = 8, ACQUIRE = 16, MAY_BE_UNWRITTEN = 32, SWAP = 64, SITE_SHIFT = 8 };

enum { RN, RZ, RM, RP };
enum { MAX_FRAMES = 128, SLOTS = 32 };

typedef struct { u8 *data; u32 size; } Frame;

typedef struct Thread {
    u32 tid[3], index, lane, depth;
    const u32 *ctaid;
    u64 *hit;    /* how often each basic block ran */
    u64 passed;  /* barriers that this thread can no longer reach */
    u64 clock;
    char *stack_end;
    Frame *frames;
    u32 in[SLOTS], out[8]; /* operands and results of an instruction that a warp runs together */
} Thread;

typedef struct {
    u64 delta[REGIONS];    /* from an address to the host's */
    u64 limit[5][REGIONS]; /* by access size: the end of what may be read with no further check */
    u32 ntid[3], nctaid[3], dynamic_shared;
    u8 *params;
} Machine;
extern Machine kp;

/* Runs once for all the lanes in `mask`, when they have all arrived. */
typedef void Collective(Thread *const *lanes, u32 mask, u32 argument);

const void *kp_load(Thread *, u64 address, u32 access);
const void *kp_load_shared(Thread *, u32 address, u32 access);
void kp_store(Thread *, u64 address, u64 low, u64 high, u32 access);
void kp_store_shared(Thread *, u32 address, u64 low, u64 high, u32 access);
void *kp_local(Thread *, u32 address, u32 access, int write);
void *kp_atomic(Thread *, u64 address, u32 access);
u32 kp_push_frame(Thread *, u8 *data, u32 size, u32 site);
void kp_copy_async(Thread *, u32 to, u64 from, u32 bytes, u32 access);
void kp_commit_copies(Thread *);
void kp_wait_copies(Thread *, s32 groups_left);

void kp_meet(Thread *, u32 mask, Collective *, u32 argument, u32 site);
u32 kp_pause(Thread *, u32 site, u64 polled);
enum { BAR_SYNC, BAR_ARRIVE, BAR_POPC, BAR_AND, BAR_OR, BAR_OPERATION = 7, BAR_ALIGNED = 8 };
u32 kp_barrier(Thread *, u32 id, u32 count, u32 how, u32 vote, u64 bit, u32 site);
enum { LOOP_OPAQUE, LOOP_WATCHED, LOOP_POLLS, FUEL = 4096 };
COLD s32 kp_tick(Thread *, u32 head, u32 site, u32 kind, u64 state);

NORETURN void kp_exit(Thread *);
enum { STOP_TRAP, STOP_UNSUPPORTED, STOP_STACK, STOP_CALL };
COLD NORETURN void kp_stop(Thread *, u32 why, u32 site);
COLD NORETURN void kp_assert(Thread *, u64 message, u32 site);

enum { HALF, BFLOAT, E4M3, E5M2 };
u32 kp_narrow(f64, int format, int mode, int finite);
f64 kp_directed(char operation, f64 a, f64 b, f64 c, int mode);

/* Rotating moves the bits of a misaligned address to the top: one comparison checks both. */
#define ROTATED(a, log) ((a) >> (log) | (a) << (-(log) & 63))

#ifdef COMPACT /* a long kernel: inlining every check would take the compiler too long */
#define FAST_PATH static __attribute__((noinline, unused))
#else
#define FAST_PATH INLINE
#endif

FAST_PATH const void *load(Thread *t, u64 a, u32 access) {
    u64 region = a >> REGION_SHIFT;
    u32 log = access & LOG_SIZE;
    if (LIKELY(ROTATED(a, log) < kp.limit[log][region])) return (const void *)(a + kp.delta[region]);
    return kp_load(t, a, access);
}

FAST_PATH void *in_frame(Thread *t, u32 a, u32 access, int write, u8 *frame, u32 start, u32 size) {
    u64 offset = a - start;
    u32 log = access & LOG_SIZE;
    return LIKELY(ROTATED(offset, log) < size >> log) ? frame + offset : kp_local(t, a, access, write);
}

#endif
