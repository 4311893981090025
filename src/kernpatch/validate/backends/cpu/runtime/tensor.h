/* Matrix fragments. Sums are exact and rounded once; the ISA leaves a tensor core's rounding open. */
#include "warp.h"

enum {
    F16_ELEMENT,
    BF16_ELEMENT,
    TF32_ELEMENT,
    F32_ELEMENT,
    F64_ELEMENT,
    S32_ELEMENT,
    S8_ELEMENT,
    U8_ELEMENT,
    S4_ELEMENT,
    U4_ELEMENT
};
typedef struct {
    char role;
    u32 type, bits, rows, columns, elements;
} Matrix;

/* Which element, counted along the rows, a lane holds at `index`. A matrix is cut into tiles of eight
   lines; four lanes share a line. The ISA gives this for mma, and wmma uses it where it fits. */
static inline u32 position(const Matrix *m, u32 lane, u32 index) {
    u32 lines = m->role == 'b' ? m->columns : m->rows, length = m->role == 'b' ? m->rows : m->columns;
    u32 run = m->role == 'c' ? 2 : MAX(32 / m->bits, 1);
    u32 tile = index % (m->rows * m->columns / 32) / run, down = lines / 8;
    u32 line = tile % down * 8 + lane / 4, along = (tile / down * 4 + lane % 4) * run + index % run;
    return m->role == 'b' ? along * lines + line : line * length + along;
}

static inline f64 element(const Matrix *m, const u32 *words, u32 index) {
    u32 raw = words[index * m->bits / 32] >> index * m->bits % 32;
    switch (m->type) {
    case F16_ELEMENT: return from_half(raw);
    case BF16_ELEMENT: return from_bfloat(raw);
    case TF32_ELEMENT: return F32(raw & ~0x1fffu);
    case F32_ELEMENT: return F32(raw);
    case F64_ELEMENT: return ((const f64 *)words)[index];
    case S32_ELEMENT: return (s32)raw;
    case S8_ELEMENT: return (s8)raw;
    case U8_ELEMENT: return (u8)raw;
    case S4_ELEMENT: return (s8)(raw << 4) >> 4;
    default: return raw & 15;
    }
}

static inline void gather(f64 *whole, const Matrix *m, Thread *const *lanes, u32 mask, u32 slot) {
    __builtin_memset(whole, 0, m->rows * m->columns * sizeof(f64));
    EACH_LANE(lane, mask)
        for (u32 i = 0; i < m->rows * m->columns / 32; i++)
            whole[position(m, lane, i)] = element(m, lanes[lane]->in + slot, i);
}

COLLECTIVE(multiply) {
    const Matrix *shapes = *(const Matrix **)&lanes[__builtin_ctz(mask)]->in[24], *d = &shapes[3];
    f64 a[1024], b[512], c[256];
    gather(a, &shapes[0], lanes, mask, 0), gather(b, &shapes[1], lanes, mask, 8),
        gather(c, &shapes[2], lanes, mask, 16);
    u32 depth = shapes[0].columns, width = d->columns;
    for (u32 row = 0; row < d->rows; row++)
        for (u32 k = 0; k < depth; k++)
            for (u32 column = 0; column < width; column++)
                c[row * width + column] =
                    __builtin_fma(a[row * depth + k], b[k * width + column], c[row * width + column]);
    EACH_LANE(lane, mask)
        for (u32 i = 0; i < d->elements; i++) {
            f64 sum = c[position(d, lane, i)];
            u32 *out = lanes[lane]->out;
            if (d->type == F16_ELEMENT) ((u16 *)out)[i] = kp_narrow(sum, HALF, RN, 0);
            else if (d->type == F32_ELEMENT) out[i] = B32(canonical(sum));
            else if (d->type == F64_ELEMENT) ((f64 *)out)[i] = sum;
            else out[i] = argument ? to_signed(sum, 32, 0) : (s64)sum;
        }
}

static inline u64 element_address(const Matrix *m, u32 lane, u32 index, u64 base, u32 stride, int by_rows) {
    u64 at = position(m, lane, index), row = at / m->columns, column = at % m->columns;
    return base + (by_rows ? row * stride + column : column * stride + row) * (m->bits / 8);
}

static __attribute__((noinline, unused)) void load_fragment(Thread *t, Matrix m, void *words, u64 base, u32 stride,
                                                            int by_rows, u32 access) {
    kp_meet(t, ~0u, 0, 0, access >> SITE_SHIFT);
    for (u32 i = 0, size = m.bits / 8; i < m.elements; i++)
        __builtin_memcpy((u8 *)words + i * size, load(element_address(&m, t->lane, i, base, stride, by_rows), access),
                         size);
    kp_meet(t, ~0u, 0, 0, access >> SITE_SHIFT);
}

static __attribute__((noinline, unused)) void store_fragment(Thread *t, Matrix m, void *words, u64 base, u32 stride,
                                                             int by_rows, u32 access) {
    kp_meet(t, ~0u, 0, 0, access >> SITE_SHIFT);
    for (u32 i = 0, size = m.bits / 8; i < m.elements; i++) {
        u64 value = 0;
        __builtin_memcpy(&value, (u8 *)words + i * size, size);
        kp_store(t, element_address(&m, t->lane, i, base, stride, by_rows), value, 0, access);
    }
    kp_meet(t, ~0u, 0, 0, access >> SITE_SHIFT);
}

INLINE u32 half_of(Thread *const *lanes, u32 mask, u32 lane, u32 index) {
    return mask >> lane & 1 ? ((u16 *)lanes[lane]->in)[index] : 0;
}

/* Each of the first lanes has read one row of eight halves. `argument` is twice the count of matrices,
   plus one to transpose them. */
COLLECTIVE(deal_rows) {
    EACH_LANE(lane, mask)
        for (u32 i = 0; i < argument / 2; i++) {
            u32 line = lane / 4, along = lane % 4 * 2;
            lanes[lane]->out[i] =
                argument & 1
                    ? half_of(lanes, mask, 8 * i + along, line) | half_of(lanes, mask, 8 * i + along + 1, line) << 16
                    : half_of(lanes, mask, 8 * i + line, along) | half_of(lanes, mask, 8 * i + line, along + 1) << 16;
        }
}

/* The reverse: each lane gets the row that it is to store. */
COLLECTIVE(collect_rows) {
    EACH_LANE(lane, mask)
        for (u32 i = 0; i < 8; i++) {
            u32 line = argument ? i : lane % 8, along = argument ? lane % 8 : i;
            ((u16 *)lanes[lane]->out)[i] = half_of(lanes, mask, 4 * line + along / 2, lane / 8 * 2 + along % 2);
        }
}

COLLECTIVE(transpose) {
    EACH_LANE(lane, mask) {
        u32 line = lane / 4, from = lane % 4 * 8 + line / 2;
        lanes[lane]->out[0] = half_of(lanes, mask, from, line % 2) | half_of(lanes, mask, from + 4, line % 2) << 16;
    }
}
