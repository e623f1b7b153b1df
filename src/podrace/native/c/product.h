/* The one matrix product behind every layer, forward and backward, and a transposition. */
#pragma once
#include "vector.h"

#define STRIP (2 * LANES) /* The columns that a product holds in registers. */
#define DEPTH_BLOCK 128   /* So much of a strip stays in the first cache. */

/* c[i][j] = start + the sum over runs r and depth k of a[i][r][k] * b[r][k][j].

   The start is `bias[i]`, or without one the value that is in c. `columns` is a multiple of STRIP.
   The other names are strides, so `a` can be read transposed. A convolution needs the runs. */
typedef struct {
    const float *a, *b, *bias;
    float *c;
    int rows, columns, depth, runs;
    ptrdiff_t a_row, a_depth, a_run, b_depth, b_run, c_row;
} Product;

/* Each lane of `a` and `b` holds a pair of bfloat16. Add both products. See bfloat16.h. */
#ifdef __AVX512BF16__
#define HAS_PAIR_PRODUCTS 1
INLINE Vector add_pair_products(Vector sum, Bits a, Vector b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
#define HAS_PAIR_PRODUCTS 0
INLINE Vector add_pair_products(Vector sum, Bits a, Vector b) {
    sum += (Vector)(a & ~0xffffu) * (Vector)((Bits)b & ~0xffffu);
    return sum + (Vector)(a << 16) * (Vector)((Bits)b << 16);
}
#endif

typedef uint32_t Pair __attribute__((may_alias));

INLINE Vector add_products(Vector sum, const float *a, Vector b, const int of_pairs) {
    return of_pairs ? add_pair_products(sum, *(const Pair *)a + (Bits){0}, b) : sum + all(*a) * b;
}

INLINE void multiply_block(const Product *p, const int rows, int i, int j, int first, int depth,
                           const int of_pairs) {
    Vector left[6], right[6];
    float *c = p->c + i * p->c_row + j;
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++) {
        if (p->bias && !first) left[r] = right[r] = all(p->bias[i + r]);
        else left[r] = AT(c + r * p->c_row), right[r] = AT(c + r * p->c_row + LANES);
    }
    const ptrdiff_t a_row = p->a_row, a_depth = p->a_depth, b_depth = p->b_depth;
    for (int run = 0; run < p->runs; run++) {
        const float *a = p->a + i * a_row + run * p->a_run + first * a_depth;
        const float *b = p->b + j + run * p->b_run + first * b_depth;
#pragma GCC unroll 2
        for (int k = depth; k; k--, a += a_depth, b += b_depth) {
            Vector b_left = AT(b), b_right = AT(b + LANES);
#pragma GCC unroll 6
            for (int r = 0; r < rows; r++) {
                left[r] = add_products(left[r], a + r * a_row, b_left, of_pairs);
                right[r] = add_products(right[r], a + r * a_row, b_right, of_pairs);
            }
        }
    }
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++) {
        AT(c + r * p->c_row) = left[r];
        AT(c + r * p->c_row + LANES) = right[r];
    }
}

INLINE void multiply_blocks(const Product *p, const int of_pairs) {
    for (int first = 0; first < p->depth; first += DEPTH_BLOCK) {
        int depth = least(DEPTH_BLOCK, p->depth - first);
        for (int i = 0; i < p->rows;) {
            int left = p->rows - i, rows = left >= 6 && left != 8 ? 6 : left >= 4 ? 4 : 1;
            for (int j = 0; j < p->columns; j += STRIP) {
                if (rows == 6) multiply_block(p, 6, i, j, first, depth, of_pairs);
                else if (rows == 4) multiply_block(p, 4, i, j, first, depth, of_pairs);
                else multiply_block(p, 1, i, j, first, depth, of_pairs);
            }
            i += rows;
        }
    }
}

static __attribute__((noinline)) void multiply_in_float32(const Product product) {
    multiply_blocks(&product, 0);
}

typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
#ifdef __clang__
#define MIX(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define MIX(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

/* to[j][i] = from[i][j]. `columns` is a multiple of 4. */
static void transpose(const float *from, int from_row, float *to, int to_row, int rows,
                      int columns) {
    int i = 0;
    for (; i + 4 <= rows; i += 4)
        for (int j = 0; j < columns; j += 4) {
            const float *x = from + i * from_row + j;
            float *y = to + j * to_row + i;
            Quad a = *(Quad *)x, b = *(Quad *)(x + from_row);
            Quad c = *(Quad *)(x + 2 * from_row), d = *(Quad *)(x + 3 * from_row);
            Quad ab_low = MIX(a, b, 0, 4, 1, 5), ab_high = MIX(a, b, 2, 6, 3, 7);
            Quad cd_low = MIX(c, d, 0, 4, 1, 5), cd_high = MIX(c, d, 2, 6, 3, 7);
            *(Quad *)y = MIX(ab_low, cd_low, 0, 1, 4, 5);
            *(Quad *)(y + to_row) = MIX(ab_low, cd_low, 2, 3, 6, 7);
            *(Quad *)(y + 2 * to_row) = MIX(ab_high, cd_high, 0, 1, 4, 5);
            *(Quad *)(y + 3 * to_row) = MIX(ab_high, cd_high, 2, 3, 6, 7);
        }
    for (; i < rows; i++)
        for (int j = 0; j < columns; j++) to[j * to_row + i] = from[i * from_row + j];
}
