/* Arithmetic on the widest vectors that this CPU has. Each lane holds one sample. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline))
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef float StoredVector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Flags __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

/* The vector that starts at a float, to read or to write. */
#define AT(address) (*(StoredVector *)(address))

/* An array's last vector may be short, and what follows it may belong to another thread. */
static __attribute__((noinline)) Vector read_some(const float *from, int count) {
    Vector x = {0};
    __builtin_memcpy(&x, from, count * sizeof(float));
    return x;
}
INLINE Vector read_up_to(const float *from, int count) {
    if (count >= LANES) return AT(from);
    return read_some(from, count);
}
static __attribute__((noinline)) void write_some(float *to, int count, Vector x) {
    __builtin_memcpy(to, &x, count * sizeof(float));
}
INLINE void write_up_to(float *to, int count, Vector x) {
    if (count >= LANES) AT(to) = x;
    else write_some(to, count, x);
}

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE Vector all(float x) { return x - (Vector){0}; }
INLINE Vector where(Flags is, Vector a, Vector b) {
    return (Vector)((is & (Flags)a) | (~is & (Flags)b));
}
INLINE Vector only(Flags is, Vector a) { return (Vector)(is & (Flags)a); }

/* These keep a NaN in `x`, so that a fault is never hidden. Each loop becomes one instruction. */
INLINE Vector at_least(Vector x, Vector low) {
    for (int i = 0; i < LANES; i++) x[i] = low[i] > x[i] ? low[i] : x[i];
    return x;
}
INLINE Vector at_most(Vector x, Vector high) {
    for (int i = 0; i < LANES; i++) x[i] = high[i] < x[i] ? high[i] : x[i];
    return x;
}
INLINE Vector clip(Vector x, float low, float high) {
    return at_most(at_least(x, all(low)), all(high));
}

INLINE float sum_lanes(Vector x) {
    typedef float Four __attribute__((vector_size(16)));
    union {
        Vector whole;
        Four parts[LANES / 4];
    } split = {x};
    Four sum = split.parts[0];
    for (int i = 1; i < LANES / 4; i++) sum += split.parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE Vector square_root(Vector x) {
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}

/* 2^x for |x| < 126, to 2 parts in ten million. The polynomial is a minimax fit on ±0.5. */
INLINE Vector power_of_two(Vector x) {
    const float rounder = 12582912.0f; /* Adding it leaves the nearest integer in the low bits. */
    Vector shifted = x + rounder, f = x - (shifted - rounder);
    Vector p = ((((1.32647e-3f * f + 9.67151e-3f) * f + 5.55073e-2f) * f + 0.24022242f) * f +
                0.69314698f) *
                   f +
               1;
    return p * (Vector)(((Flags)shifted + 127) << 23);
}

INLINE Vector exponential(Vector x) { return power_of_two(clip(x * 1.44269504f, -125, 125)); }

/* A rational minimax fit. Beyond its range, tanh rounds to 1. */
INLINE Vector hyperbolic_tangent(Vector x) {
    x = clip(x, -7.9f, 7.9f);
    Vector t = x * x;
    Vector above =
        (((1.54897618e-8f * t + 2.20670297e-5f) * t + 3.58164841e-3f) * t + 0.13452863f) * t + 1;
    Vector below =
        (((8.62376965e-7f * t + 3.42799275e-4f) * t + 2.6202358e-2f) * t + 0.467861927f) * t + 1;
    return x * above / below;
}

/* For positive x. The mantissa is brought near 1, where the series of artanh converges fast. */
static Vector logarithm(Vector x) {
    Flags exponent = ((Flags)x - (Flags)all(0.70710678f)) >> 23;
    Vector mantissa = (Vector)((Flags)x - (exponent << 23));
    Vector s = (mantissa - 1) / (mantissa + 1), t = s * s;
    Vector series = 2 * s * (1 + t * (1 / 3.f + t * (1 / 5.f + t * (1 / 7.f + t * (1 / 9.f)))));
    return series + __builtin_convertvector(exponent, Vector) * 0.69314718f + 0 * x;
}

/* Numbers too small for a normal float are a hundred times slower on x86. XLA drops them too. */
#if defined(__SSE__)
INLINE unsigned begin_flushing(void) {
    unsigned before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(before | 0x8040);
    return before;
}
INLINE void end_flushing(unsigned before) { __builtin_ia32_ldmxcsr(before); }
#else
INLINE unsigned begin_flushing(void) { return 0; }
INLINE void end_flushing(unsigned before) { (void)before; }
#endif
