/* Arithmetic as the PTX ISA defines it, where C's differs. The tables in isa/ refer to these. */
#include "kernel.h"

#define NAN32 F32(0x7fffffffu)

/* The empty asm keeps this a branch: a select would lengthen every accumulator's dependency chain. */
INLINE f32 canonical(f32 x) {
    if (UNLIKELY(x != x)) {
        __asm__ volatile("");
        x = NAN32;
    }
    return x;
}
INLINE f32 flush32(f32 x) { return B32(x) & 0x7f800000u ? x : F32(B32(x) & 0x80000000u); }
INLINE f64 flush64(f64 x) { return B64(x) << 1 >> 53 ? x : F64(B64(x) & 1ull << 63); }
INLINE u16 flush16(u16 x) { return x & 0x7c00 ? x : x & 0x8000; }
static inline f64 saturate(f64 x) { return x > 0 ? MIN(x, 1) : 0; }
static inline f64 relu(f64 x) { return x <= 0 ? 0 : x; }

static inline f32 from_half(u16 h) {
    u32 rest = (u32)(h & 0x7fff) << 13;
    u32 bits = rest >= 0x0f800000u   ? rest | 0x7f800000u
               : rest >= 0x00800000u ? rest + 0x38000000u
                                     : B32((h & 0x3ff) * 0x1p-24f);
    return F32(bits | (u32)(h & 0x8000) << 16);
}
INLINE f32 from_bfloat(u16 h) { return F32((u32)h << 16); }
static inline f32 from_e5m2(u8 x) { return from_half(x << 8); }
static inline f32 from_e4m3(u8 x) {
    return (x & 0x7f) == 0x7f ? NAN32 : from_half((x & 0x80) << 8 | (x & 0x7f) << 7) * 256;
}

static inline f32 round32(f64 x, int mode) {
    f32 nearest = (f32)x;
    if (mode == RN || nearest == x || x != x) return nearest;
    int went_away = __builtin_fabs(nearest) > __builtin_fabs(x);
    int wants_away = mode != RZ && (mode == RP) == (x > 0);
    return F32(B32(nearest) + wants_away - went_away);
}

/* `.ftz` flushes a result that reaches the smallest normal number only through a subnormal's coarser rounding. */
#define UNLESS_TINY32(rounded, exact, mode) \
    ({ \
        f32 r_ = (rounded); \
        UNLIKELY(__builtin_fabsf(r_) == 0x1p-126f) && __builtin_fabsf(round32(2 * (exact), mode)) < 0x1p-125f ? 0 * r_ \
                                                                                                              : r_; \
    })
static inline f64 unless_tiny16(f64 x) { return __builtin_fabs(x) < 0x1p-14 - 0x1p-26 ? 0 * x : x; }

/* A conversion from double keeps the top of a NaN's payload. */
static inline u16 narrow_double(f64 x, int format, int mode) {
    if (x == x) return kp_narrow(x, format, mode, 0);
    return (B64(x) >> 48 & 0x8000) |
           (format == HALF ? 0x7e00 | (B64(x) >> 42 & 0x3ff) : 0x7fc0 | (B64(x) >> 45 & 0x7f));
}

/* p + c, rounded to odd: rounding that again to a narrower type is the same as rounding once. */
static inline f64 sum_to_odd(f64 p, f64 c, int mode) {
    f64 sum = p + c, part = sum - p, error = (p - (sum - part)) + (c - part);
    if (UNLIKELY(sum == 0)) return mode == RM ? -(-p - c) : sum;
    u64 inexact = __builtin_fabs(error) > 0;
    return F64((B64(sum) - (inexact & (B64(error) ^ B64(sum)) >> 63)) | inexact);
}
static inline f64 integer_to_odd(s128 x) {
    u64 size = x < 0 ? -x : x;
    if (size >> 53) size = (size | ((size & 0x7ff) + 0x7ff)) & ~0x7ffull;
    return x < 0 ? -(f64)size : (f64)size;
}
static inline f64 integer_to_f64(s128 x, int mode) {
    return kp_directed('+', (f64)(s64)(x >> 32) * 0x1p32, (u32)x, 0, x ? mode : RN);
}
static inline u32 to_tf32(f32 x, int mode, int ties_away) {
    u32 bits = B32(x);
    if (x != x) return ties_away ? bits & ~0x1fffu : 0x7fffe000u;
    return (bits + (mode == RZ ? 0 : ties_away ? 0x1000 : 0xfff + (bits >> 13 & 1))) & ~0x1fffu;
}

/* A NaN loses to a number, and -0 is below +0. */
#define EXTREME(name, T, BITS, FLOAT, wins, tie) \
    INLINE T name(T a, T b) { \
        return a wins b ? a : b wins a ? b : a == b ? FLOAT(BITS(a) tie BITS(b)) : b != b ? a : b; \
    }
EXTREME(min32, f32, B32, F32, <, |)
EXTREME(max32, f32, B32, F32, >, &)
EXTREME(min64, f64, B64, F64, <, |)
EXTREME(max64, f64, B64, F64, >, &)

/* The approximate double instructions see and produce the upper word only. */
INLINE f64 upper_word(f64 x) { return x != x ? F64(0x7fffffffull << 32) : F64(B64(flush64(x)) >> 32 << 32); }

static inline s128 clamp(s128 x, s128 low, s128 high) { return x < low ? low : x > high ? high : x; }
static inline s64 to_signed(f64 x, int bits, s64 nan) {
    f64 end = (f64)(1ull << (bits - 1));
    s64 most = (1ull << (bits - 1)) - 1;
    return x != x ? nan : x >= end ? most : x <= -end ? -most - 1 : (s64)x;
}
static inline u64 to_unsigned(f64 x, int bits, u64 nan) {
    return x != x ? nan : x >= 2 * (f64)(1ull << (bits - 1)) ? ~0ull : x <= 0 ? 0 : (u64)x;
}

/* `carry` is a local of every translated function. */
#define ADD_CARRY(T, a, b, in) \
    ({ \
        u128 sum_ = (u128)(T)(a) + (T)(b) + (in); \
        carry = sum_ >> 8 * sizeof(T); \
        (T) sum_; \
    })
#define SUB_CARRY(T, a, b, in) \
    ({ \
        u128 rest_ = (u128)(T)(a) - (T)(b) - (in); \
        carry = rest_ >> 127; \
        (T) rest_; \
    })

static inline u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
static inline u64 reverse_bits(u64 x, int bits) {
    u64 result = 0;
    for (int i = 0; i < bits; i++) result |= (x >> i & 1) << (bits - 1 - i);
    return result;
}
/* The ISA keeps a field's start and length below 256. Past that, only the 32-bit forms wrap. */
#define FIELD(x, bits) ((bits) == 32 ? (u8)(x) : MIN(x, 255))
static inline u64 extract_bits(u64 x, u32 start, u32 count, u32 bits, int is_signed) {
    if (!count) return 0;
    u32 kept = start >= bits ? 0 : MIN(count, bits - start);
    u64 field = kept ? x >> start & low_bits(kept) : 0;
    return is_signed && x >> MIN(start + count - 1, bits - 1) & 1 ? field | ~low_bits(kept) : field;
}
static inline u64 insert_bits(u64 field, u64 into, u32 start, u32 count) {
    if (start >= 64) return into;
    u64 mask = low_bits(count) << start;
    return (into & ~mask) | (field << start & mask);
}
static inline u32 find_bit(u64 x, int bits, int as_shift) {
    if (!x) return ~0u;
    int position = 63 - __builtin_clzll(x);
    return as_shift ? bits - 1 - position : position;
}
static inline u32 nth_bit(u32 mask, u32 base, s32 offset) {
    if (!offset) return base < 32 && mask >> base & 1 ? base : ~0u;
    if (offset == -0x7fffffff - 1) return 0; /* as the GPU does */
    u32 left = offset < 0 ? -offset : offset;
    for (u32 at = base; at < 32; at += offset < 0 ? -1 : 1)
        if (mask >> at & 1 && !--left) return at;
    return ~0u;
}
static inline u32 permute(u32 a, u32 b, u32 selector) {
    u64 bytes = (u64)b << 32 | a;
    u32 result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        u8 byte = bytes >> 8 * (selector & 7);
        result |= (u32)(u8)(selector & 8 ? (s8)byte >> 7 : byte) << 8 * i;
    }
    return result;
}
INLINE u32 lookup3(u32 a, u32 b, u32 c, u32 table) {
#define ROW(i) (table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0)
    return ROW(0) | ROW(1) | ROW(2) | ROW(3) | ROW(4) | ROW(5) | ROW(6) | ROW(7);
}
