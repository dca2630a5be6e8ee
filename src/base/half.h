/* The two 16-bit floating types, to and from float32. Rounding is to nearest, ties to even.
 * Each conversion works out every case and then selects one, so that a loop over it vectorises. */
#ifndef LS_BASE_HALF_H
#define LS_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t ls__float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float ls__float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the low `shift` bits. */
static inline uint32_t ls__shift_rounding(uint32_t bits, unsigned shift) {
    uint32_t kept_is_odd = (bits >> shift) & 1;
    return (bits + (1U << (shift - 1)) - 1 + kept_is_odd) >> shift;
}

/* With a mask, because compilers keep a branch around arithmetic on floats. */
static inline uint32_t ls__select_bits(int condition, uint32_t then, uint32_t otherwise) {
    uint32_t mask = 0U - (uint32_t)condition;
    return (then & mask) | (otherwise & ~mask);
}

enum {
    LS__FLOAT32_INFINITY = 0x7f800000,
    LS__BFLOAT16_NAN = 0x7fc0,
    /* float16 has 5 exponent and 10 fraction bits, and its exponent's bias is 15, not 127. */
    LS__FLOAT16_REBIAS = (127 - 15) << 23,
    LS__FLOAT16_LEAST_NORMAL = 0x400,
    LS__FLOAT16_INFINITY = 0x7c00,
    LS__FLOAT16_NAN = 0x7e00
};

static inline float ls__bfloat16_widen(uint16_t half) {
    return ls__float_of((uint32_t)half << 16);
}

static inline uint16_t ls__bfloat16_round(float value) {
    uint32_t bits = ls__float_bits(value);
    int is_nan = (bits & 0x7fffffffU) > LS__FLOAT32_INFINITY;
    return (uint16_t)ls__select_bits(is_nan, LS__BFLOAT16_NAN, ls__shift_rounding(bits, 16));
}

static inline float ls__float16_widen(uint16_t half) {
    uint32_t size = half & 0x7fffU;
    uint32_t subnormal = ls__float_bits((float)(int32_t)size * 0x1p-24F);
    uint32_t bits = (size << 13) + LS__FLOAT16_REBIAS;
    bits = ls__select_bits(size < LS__FLOAT16_LEAST_NORMAL, subnormal, bits);
    bits = ls__select_bits(size >= LS__FLOAT16_INFINITY, bits | LS__FLOAT32_INFINITY, bits);
    return ls__float_of(bits | (half & 0x8000U) << 16);
}

static inline uint16_t ls__float16_round(float value) {
    uint32_t sign = (ls__float_bits(value) >> 16) & 0x8000U;
    uint32_t size = ls__float_bits(value) & 0x7fffffffU;
    /* Floats next to 0.5 are 2^-24 apart, as subnormal halves are, so the sum rounds for us. */
    uint32_t subnormal = ls__float_bits(ls__float_of(size) + 0.5F) - ls__float_bits(0.5F);
    uint32_t half = ls__shift_rounding(size - LS__FLOAT16_REBIAS, 13);
    half = ls__select_bits(size < ls__float_bits(0x1p-14F), subnormal, half);
    half = ls__select_bits(size >= ls__float_bits(65520.0F), LS__FLOAT16_INFINITY, half);
    half = ls__select_bits(size > LS__FLOAT32_INFINITY, LS__FLOAT16_NAN, half);
    return (uint16_t)(sign | half);
}

#endif
