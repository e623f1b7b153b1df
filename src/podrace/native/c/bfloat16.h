/* The product of product.h, with both factors rounded to bfloat16. The sums stay in float32.

   AVX-512 BF16 multiplies pairs of bfloat16, and each pair takes the place of one float. So blocks
   of the factors are first packed into pairs along their depth. A CPU without that instruction
   takes the pairs apart again, which gives the same result, more slowly than float32. */
#pragma once
#include "product.h"

#define MOST_PAIRS (DEPTH_BLOCK / 2)
#define PACKED_ROWS 48 /* A multiple of a block's rows and of the lanes. */
#define PACKED_STRIPS (4096 / STRIP)

/* Round to the nearest, with ties to even. The result is the high half. A NaN stays one. */
INLINE Bits round_to_bfloat16(Vector x) {
    Bits bits = (Bits)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return rounded | (Bits)(x != x);
}

/* Pair each of `count` floats with one that is `offset` further on, or with 0 from `partners` on.
 */
INLINE void pack_line(const float *from, ptrdiff_t offset, int count, int partners, float *to) {
    for (int i = 0; i < count; i += LANES) {
        Vector low = read_up_to(from + i, count - i);
        Vector high = i < partners ? read_up_to(from + offset + i, partners - i) : all(0);
        AT(to + i) = (Vector)(round_to_bfloat16(low) >> 16 | (round_to_bfloat16(high) & ~0xffffu));
    }
}

/* Pair the first half of some rows with the second half. `to` has a row for each pair. */
static void pack_rows(const float *from, ptrdiff_t row, int rows, int columns, float *to,
                      int to_row) {
    const int pairs = (rows + 1) / 2;
    for (int k = 0; k < pairs; k++)
        pack_line(from + k * row, pairs * row, columns, k + pairs < rows ? columns : 0,
                  to + k * to_row);
}

/* Pack the part of `a` that `block` needs, and point `block` at it. */
static void pack_left_factor(Product *block, const Product *p, const float *a, int depth,
                             float *to) {
    const int pairs = block->depth;
    block->a = to;
    if (p->a_depth == 1) {
        block->a_row = MOST_PAIRS, block->a_depth = 1;
        for (int i = 0; i < block->rows; i++)
            pack_line(a + i * p->a_row, pairs, pairs, depth - pairs, to + i * MOST_PAIRS);
    } else {
        block->a_row = 1, block->a_depth = PACKED_ROWS;
        pack_rows(a, p->a_depth, depth, block->rows, to, PACKED_ROWS);
    }
}

/* Either `a_row` or `a_depth` must be 1. */
static __attribute__((noinline)) void multiply_in_bfloat16(const Product *p) {
    _Alignas(64) float a[PACKED_ROWS * MOST_PAIRS], b[PACKED_STRIPS * STRIP];
    for (int run = 0; run < p->runs; run++)
        for (int first = 0; first < p->depth; first += DEPTH_BLOCK) {
            const int depth = least(DEPTH_BLOCK, p->depth - first), pairs = (depth + 1) / 2;
            const int most_columns = PACKED_STRIPS / pairs * STRIP;
            Product block = {.b = b, .depth = pairs, .runs = 1, .c_row = p->c_row};
            for (int j = 0; j < p->columns; j += most_columns) {
                block.b_depth = block.columns = least(most_columns, p->columns - j);
                pack_rows(p->b + run * p->b_run + first * p->b_depth + j, p->b_depth, depth,
                          block.columns, b, block.columns);
                for (int i = 0; i < p->rows; i += PACKED_ROWS) {
                    block.rows = least(PACKED_ROWS, p->rows - i);
                    block.c = p->c + i * p->c_row + j;
                    block.bias = p->bias && !run && !first ? p->bias + i : NULL;
                    const float *from = p->a + run * p->a_run + first * p->a_depth + i * p->a_row;
                    pack_left_factor(&block, p, from, depth, a);
                    multiply_blocks(&block, 1);
                }
            }
        }
}

static void multiply(const Product product, int in_bfloat16) {
    if (in_bfloat16) multiply_in_bfloat16(&product);
    else multiply_in_float32(product);
}

EXPORT int has_bfloat16_instructions(void) { return HAS_PAIR_PRODUCTS; }

/* c += a @ b, for contiguous matrices. Python times it in both precisions. */
EXPORT void multiply_matrices(const float *a, const float *b, float *c, int rows, int depth,
                              int columns, int in_bfloat16) {
    Product product = {.a = a, .b = b, .c = c, .rows = rows, .columns = columns, .depth = depth};
    product.runs = product.a_depth = 1;
    product.a_row = depth;
    product.b_depth = product.c_row = columns;
    multiply(product, in_bfloat16);
}
