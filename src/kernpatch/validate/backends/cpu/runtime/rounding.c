/* Rounding that is too long to repeat in every kernel. */
#include <fenv.h>

#include "kernel.h"

u32 kp_narrow(f64 x, int format, int mode, int finite) {
    static const struct {
        int fraction, bias, width;
        u32 largest;
    } formats[] = {[HALF] = {10, 15, 16, 0x7bff},
                   [BFLOAT] = {7, 127, 16, 0x7f7f},
                   [E4M3] = {3, 7, 8, 0x7e},
                   [E5M2] = {2, 15, 8, 0x7b}};
    int fraction = formats[format].fraction, bias = formats[format].bias;
    u32 largest = formats[format].largest, negative = B64(x) >> 63, sign_bit = 1u << (formats[format].width - 1);
    u32 sign = negative ? sign_bit : 0;
    if (x != x) return sign_bit - 1;
    if (x == 0) return sign;
    int exponent = (int)(B64(x) >> 52 & 0x7ff) - 1023 + bias;
    if (exponent == 1024 + bias) return sign | (largest + !finite);
    int shift = MIN(52 - fraction + MAX(1 - exponent, 0), 62);
    u64 significand = (B64(x) & ((1ull << 52) - 1)) | 1ull << 52, unit = 1ull << shift;
    int away = mode == (negative ? RM : RP);
    significand += mode == RN ? unit / 2 - 1 + (significand >> shift & 1) : away ? unit - 1 : 0;
    u64 bits = ((u64)MAX(exponent - 1, 0) << fraction) + (significand >> shift);
    return sign | (bits <= largest ? bits : largest + (!finite && (mode == RN || away)));
}

f64 kp_directed(char operation, f64 a, f64 b, f64 c, int mode) {
    static const int modes[] = {[RN] = FE_TONEAREST, [RZ] = FE_TOWARDZERO, [RM] = FE_DOWNWARD, [RP] = FE_UPWARD};
    volatile f64 x = a, y = b, z = c, result; /* keeps the arithmetic between the two calls */
    fesetround(modes[mode]);
    switch (operation) {
    case '+': result = x + y; break;
    case '-': result = x - y; break;
    case '*': result = x * y; break;
    case '/': result = x / y; break;
    case 's': result = __builtin_sqrt(x); break;
    default: result = __builtin_fma(x, y, z);
    }
    fesetround(FE_TONEAREST);
    return result;
}
