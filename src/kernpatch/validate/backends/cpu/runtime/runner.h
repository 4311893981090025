/* The runner's own state. One process runs one launch, on memory that it shares with its caller. */
#ifndef RUNNER_H
#define RUNNER_H
#include "kernel.h"
#include "fiber.h"

/* Region, Array, Report, Seen, Store and Job mirror the structures in structures.py. */
enum { FRESH, READ_ONLY, WRITTEN_ONCE, TRACKED, UNTRACKED, CONSTANT, PROBED };
typedef struct {
    u64 start, size, state;
    u64 marks, mark_shift; /* where the flags of written elements lie, if anywhere */
    u64 period;            /* of a probed region: the bytes at `start` that repeat through it */
    u64 read_low, read_high, write_low, write_high, atomic;
} Region;

typedef struct {
    u64 start, size, reached;
} Array;

enum {
    OUT_OF_BOUNDS,
    MISALIGNED,
    READ_ONLY_WRITE,
    UNWRITTEN,
    UNSYNCED,
    RACE,
    SKIPPED_BARRIER,
    SPLIT_BARRIER,
    BAD_BARRIER,
    DEADLOCK,
    NOT_IN_MASK,
    ENDLESS_LOOP,
    ENDLESS_WAIT,
    OUT_OF_TIME,
    ASSERTION,
    STOPPED
};
enum { READ, WRITE, UPDATE };
typedef struct {
    u64 what, fatal, site, block, thread, address, size, detail;
    u64 other_site, other_block, other_thread, other_wrote;
    char text[256];
} Report;

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
typedef struct {
    u64 outcomes;
    f64 below, above;
} Seen;

typedef struct {
    u64 address, size;
    u8 data[16];
} Store;

enum { MAX_REPORTS = 64, NO_SITE = (1 << 22) - 1 };
typedef struct {
    u64 grid[3], block[3], dynamic_shared, workers, stack, nanoseconds;
    u64 patience;                   /* in seconds, for a runner that is itself stuck */
    u64 together;                   /* all blocks are resident at once */
    u64 has_fence, has_swap, polls; /* what the kernel's text holds */
    u64 shared_grain, global_grain; /* logarithms of its narrowest stores */
    u64 parked_bytes;               /* for each thread, if the kernel sweeps its block */
    u64 regions, region_count, arrays, array_count, shared_bytes, hits, hit_count, site_count;
    u64 zeroed_start, zeroed_size; /* the shared memory that the driver reserves */
    u64 tiled; /* a compiler spread tiles over the threads: it owns shared memory, and may load twice */
    u64 watching, poke, poison, seen, seen_count;
    u64 sample, stores, store_room; /* only this many blocks run, evenly spread, and their stores are logged */
    u64 store_count, undefined;     /* one more than the instruction that first gave an undefined value */
    u64 retrack, finished, spent, dynamic_high, report_count;
    Report reports[MAX_REPORTS];
} Job;

typedef struct {
    u64 low, high;
    u32 to, access, group;
} Copy;
typedef struct {
    u32 site, head, repeats, window;
    u64 state, ticks, block;
} Watch;

enum { ALLOCATIONS = 64 }; /* that one thread can hold */
typedef struct {
    u8 *data;
    u32 size, live;
} Allocation;

typedef struct Worker Worker;
typedef struct Warp Warp;

typedef struct {
    Thread thread;
    Worker *worker;
    Warp *warp;
    Context context;
    char *stack;
    /* Accesses stamped before these times happened before this thread's next: those of any thread,
       of its warp, and of each lane. */
    u32 horizon, warp_horizon, seen[32];
    u32 synced; /* its last `__syncwarp`; of the warp instructions, only that orders a write before a read */
    u32 site, mask, argument, barrier, count, how;
    u64 barrier_bit, polled, poll_state;
    Collective *collective;
    Watch watch;
    Copy *copies;
    u32 copy_count, copy_room, copy_group;
    Allocation *heap;
    u64 allocations; /* how many it has made */
} Lane;

struct Warp {
    Thread *lanes[32];
    u32 live, unstarted, ready, meeting, paused, at_barrier; /* sets of lanes */
    u32 arrived, idle_rounds, rounds;
};

/* The last write and reads of a few bytes. `origin` is the instruction for shared memory, else the block. */
enum { PLAIN, IN_LOCKSTEP, ATOMIC, SAME_VALUE };
typedef struct {
    u64 time : 30, kind : 2, thread : 10, origin : 22;
} Stamp;
typedef struct {
    Stamp write, read, earlier_read;
    u64 settled;
} Cell;

struct Worker {
    u64 block, chunk_start, chunk_end;
    u32 ctaid[3], thread_count, warp_count;
    u32 now, block_start, last_barrier; /* of the whole block */
    int has_turn, acquired, progress, abandoned;
    u64 ticks, chunk_time, longest_chunk;
    Lane *lanes, *current;
    Warp warps[32];
    u32 arrivals[16];
    Context scheduler;
    char **free_stacks;
    u32 free_count;
    u8 *shared, *reported;
    u64 *hit;
    Seen *seen;
    Cell *cells;
};

static Job *job;
static u8 *arena;
static void (*kernel)(Thread *);

static void *reserve(u64 bytes);
static void *reserve_sparse(u64 bytes);
static void populate(void *start, u64 bytes);
static u64 cpu_time(void);
static void take_turn(Worker *);
static void check_time(Lane *, u32 site);
static void note(Lane *, Report);
static NORETURN void fail(Lane *, Report);
static NORETURN void abandon(Lane *);
static void end_launch_at(Lane *, Report);

#endif
