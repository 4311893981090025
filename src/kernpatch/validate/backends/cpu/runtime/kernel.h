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
#define CAST(from, to, x) \
    (((union { \
         from a; \
         to b; \
     }){.a = (x)}) \
         .b)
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
enum { NULL_REGION, SHARED_REGION, LOCAL_REGION, PARAM_REGION, GRID_REGION, HEAP_REGION = 0xFFE0 };
#define SHARED_BASE ((u64)SHARED_REGION << REGION_SHIFT)
#define LOCAL_BASE ((u64)LOCAL_REGION << REGION_SHIFT)

/* An access is described by one word: its instruction, these flags and the logarithm of its size. */
enum { LOG_SIZE = 7, VOLATILE = 8, ACQUIRE = 16, MAY_BE_UNWRITTEN = 32, SWAP = 64, SITE_SHIFT = 8 };

enum { RN, RZ, RM, RP };
enum { MAX_FRAMES = 128, SLOTS = 32 };

typedef struct {
    u8 *data;
    u32 size;
} Frame;

typedef struct Thread {
    u32 index, lane, depth;
    u32 undefined; /* it was just handed the value of a lane that is not there */
    const u32 *ctaid;
    void *parked; /* in a sweep: what each thread of the block keeps while it waits */
    u64 *hit;   /* how often each basic block ran */
    u64 passed; /* barriers that this thread can no longer reach */
    u64 clock;
    char *stack_end;
    Frame *frames;
    u32 in[SLOTS], out[8]; /* operands and results of an instruction that a warp runs together */
} Thread;

typedef struct {
    u64 delta[REGIONS];    /* from an address to the host's */
    u64 limit[5][REGIONS]; /* by access size: the end of what may be read with no further check */
    u64 once[5][REGIONS];  /* likewise, of what may be written if its mark is not yet set */
    u64 marks[REGIONS];    /* from an element's number to its mark */
    u32 ntid[3], nctaid[3], dynamic_shared, thread_count;
    u16 tid[1024][4];
    u8 *params;
    u32 watching, poke; /* what the launch asks of the kernel's instruments */
    u64 poison;         /* stands for every undefined value */
} Machine;
extern Machine kp;

/* Runs once for all the lanes in `mask`, when they have all arrived. */
typedef void Collective(Thread *const *lanes, u32 mask, u32 argument);

const void *kp_load(Thread *, u64 address, u32 access);
const void *kp_load_shared(Thread *, u32 address, u32 access);
const u8 *kp_settled(Thread *, u32 address, u32 count, u32 stride, u32 size);
void kp_store(Thread *, u64 address, u64 low, u64 high, u32 access);
void kp_store_shared(Thread *, u32 address, u64 low, u64 high, u32 access);
void *kp_atomic(Thread *, u64 address, u32 access);
u32 kp_push_frame(Thread *, u8 *data, u32 size, u32 site);
u64 kp_malloc(Thread *, u64 size, u32 site);
void kp_free(Thread *, u64 address, u32 site);
void kp_copy_async(Thread *, u32 to, u64 from, u32 bytes, u32 access);
void kp_fence(Thread *);
void kp_commit_copies(Thread *);
void kp_wait_copies(Thread *, s32 groups_left);

void kp_meet(Thread *, u32 mask, Collective *, u32 argument, u32 site);
u32 kp_pause(Thread *, u32 site, u64 polled);
enum { BAR_SYNC, BAR_ARRIVE, BAR_POPC, BAR_AND, BAR_OR, BAR_OPERATION = 7, BAR_ALIGNED = 8 };
u32 kp_barrier(Thread *, u32 id, u32 count, u32 how, u32 vote, u64 bit, u32 site);

/* Where a thread of a sweep (sweep.py) stands. Barriers are numbered from 1. */
enum { EXITED };
typedef struct {
    u32 at, site;
    u64 passed;
} Stop;
int kp_release(Thread *, const void *parked, u64 stride);

enum { LOOP_OPAQUE, LOOP_WATCHED, LOOP_POLLS, FUEL = 4096 };

NORETURN void kp_exit(Thread *);
enum { STOP_TRAP, STOP_UNSUPPORTED, STOP_STACK, STOP_CALL, STOP_HEAP, STOP_FREE };
COLD NORETURN void kp_stop(Thread *, u32 why, u32 site);
COLD NORETURN void kp_assert(Thread *, u64 message, u32 site);

enum { HALF, BFLOAT, E4M3, E5M2 };
u32 kp_narrow(f64, int format, int mode, int finite);
f64 kp_directed(char operation, f64 a, f64 b, f64 c, int mode);

/* The slow paths of what hot loops do. They find the current thread themselves. The first gives the
   host's address for `address`, having checked a load at `address + offset`. */
u64 kp_load_near(u64 address, u32 access, s32 offset);
u64 kp_local(u64 address, u32 access, u32 write);
u64 kp_tick(u64 state, u32 site, u32 head_and_kind);
u64 kp_watch(u64 difference, u32 slot, u32 unused);

/* Rotating moves the bits of a misaligned address to the top: one comparison checks both. */
#define ROTATED(a, log) ((a) >> (log) | (a) << (-(log) & 63))

/* The host's address for `base`, if loads from `base + low` to `base + high` need no further check. */
static inline u64 span(u64 base, s32 low, s32 high, u32 log) {
    u64 region = (base + low) >> REGION_SHIFT;
    return ROTATED(base + high, log) < kp.limit[log][region] ? base + kp.delta[region] : 0;
}

static inline const void *load_in(u64 host, u64 base, s32 offset, u32 access) {
    return (const u8 *)(LIKELY(host) ? host : kp_load_near(base, access, offset)) + offset;
}

static inline const void *load(u64 address, u32 access) {
    return load_in(span(address, 0, 0, access & LOG_SIZE), address, 0, access);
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

/* The compiler inlines this in a kernel with one store, where the call would count. */
static void store(Thread *t, u64 address, u64 low, u64 high, u32 access) {
    u64 region = address >> REGION_SHIFT, log = access & LOG_SIZE, element = ROTATED(address, log);
    if (LIKELY(element < kp.once[log][region])) {
        u8 *mark = (u8 *)(element + kp.marks[region]), *p = (u8 *)(address + kp.delta[region]);
        if (LIKELY(!*mark)) return *mark = 1, put(p, low, high, access);
    }
    kp_store(t, address, low, high, access);
}

#if defined(__x86_64__) && defined(__ELF__) && !defined(PORTABLE)
#define X86_64_ASSEMBLY

/* No vector register survives a call here, so a call on a slow path would keep every accumulator out of
   them. These calls are hidden from the compiler and go through `kp_preserving`, which saves them all. */
#define HIDDEN_CALL(function) \
    "push " #function "@GOTPCREL(%%rip); push %[value]; push %[first]; push %[second];" \
    "call *kp_preserving@GOTPCREL(%%rip); pop %[result];"

#define RARELY(function, value_, first_, second_) \
    ({ \
        u64 result_; \
        __asm__ volatile(HIDDEN_CALL(function) \
                         : [result] "=r"(result_) \
                         : [value] "r"((u64)(value_)), [first] "i"(first_), [second] "i"(second_) \
                         : "cc"); \
        result_; \
    })

/* The three functions above again. As opaque instructions they also compile several times faster. */
#define CHECKED(base, low, high, log, access, otherwise) \
    ({ \
        u64 host_, last_ = (base) + (high); \
        __asm__ volatile( \
            "shr $48, %[result]; ror %[shift], %[last]; cmp %c[limits](%[machine], %[result], 8), %[last]; jae 1f;" \
            "mov (%[machine], %[result], 8), %[result]; add %[value], %[result]; 2:\n" OUT_OF_LINE(otherwise) \
            : [result] "=&r"(host_), [last] "+&r"(last_) \
            : "0"((base) + (low)), [value] "r"(base), [machine] "r"(&kp), [first] "i"(access), [second] "i"(0), \
              [shift] "i"(log), [limits] "i"(8 * REGIONS * (1 + (log))) \
            : "cc"); \
        host_; \
    })
#define OUT_OF_LINE(code) ".subsection 1\n 1:" code "jmp 2b\n .previous"
#define SPAN(base, low, high, log) CHECKED((u64)(base), low, high, log, 0, "xor %k[result], %k[result];")
#define LOAD(address, access) \
    ({ \
        u64 at_ = (address); \
        CHECKED(at_, 0, 0, (access) & LOG_SIZE, access, HIDDEN_CALL(kp_load_near)); \
    })
#define LOAD_IN(host, base, offset, access) \
    ({ \
        u64 host_ = (host); \
        __asm__ volatile("test %[result], %[result]; jz 1f; 2:\n" OUT_OF_LINE(HIDDEN_CALL(kp_load_near)) \
                         : [result] "+&r"(host_) \
                         : [value] "r"((u64)(base)), [first] "i"(access), [second] "i"(offset) \
                         : "cc"); \
        host_ + (offset); \
    })

#else
#define RARELY(function, value, first, second) function(value, first, second)
#define SPAN span
#define LOAD load
#define LOAD_IN load_in
#endif

#define WATCH(slot, a, b) \
    if (UNLIKELY(watching)) { \
        f64 a_ = (a), b_ = (b); \
        RARELY(kp_watch, B64(a_ == b_ ? 0 : a_ - b_), slot, 0); \
    }

/* Local memory, most likely in the function's own frame. */
#define LOCAL(address, access, write) IN_FRAME(address, access, write, FRAME)
#define IN_FRAME(...) IN_FRAME_(__VA_ARGS__)
#define IN_FRAME_(address, access, write, frame, start, size) \
    ({ \
        u32 at_ = (address); \
        u64 offset_ = at_ - (u32)(start); \
        LIKELY(ROTATED(offset_, (access) & LOG_SIZE) < (size) >> ((access) & LOG_SIZE)) \
            ? (u8 *)(frame) + offset_ \
            : (u8 *)RARELY(kp_local, at_, access, write); \
    })

#endif
