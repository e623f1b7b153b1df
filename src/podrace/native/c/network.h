/* Takes a tile of samples through a network, forward and backward, while it is in the cache. */
#pragma once
#include "bfloat16.h"
#include "types.h"

#define EACH_VECTOR(c, tile) for (int c = 0, columns_ = (tile)->columns; c < columns_; c += LANES)

INLINE float *values_at(const Tile *tile, int row) { return tile->values + (ptrdiff_t)row * ROW; }
INLINE float *gradients_at(const Tile *tile, int row) {
    return tile->gradients + (ptrdiff_t)row * ROW;
}

/* The sample in each column of a tile, and its weight in a mean. Padding has no weight. */
typedef struct {
    int index[TILE];
    float share[TILE];
    int count;
} Samples;

/* Take the next tile of `list`, or with no list of the numbers themselves, from `first` to `end`.
 */
static Samples take_samples(Tile *tile, const int *list, int first, int end, float share) {
    Samples samples = {.count = least(TILE, end - first)};
    tile->columns = (samples.count + STRIP - 1) / STRIP * STRIP;
    for (int c = 0; c < TILE; c++) {
        int index = c >= samples.count ? -1 : list ? list[first + c] : first + c;
        samples.index[c] = index >= 0 ? index : list ? 0 : first;
        samples.share[c] = index >= 0 ? share : 0;
    }
    return samples;
}

/* One column of a table that has `width` floats for each sample. */
static Vector gather(const float *table, int width, const int *index) {
    float lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = table[(ptrdiff_t)index[i] * width];
    return AT(lanes);
}

static void scatter(Vector x, float *table, int width, const Samples *samples, int c) {
    for (int i = 0; i < least(LANES, samples->count - c); i++)
        table[(ptrdiff_t)samples->index[c + i] * width] = x[i];
}

static void load_input(const Input *input, Tile *tile, const int *index) {
    const int block = 64;
    for (int first = 0; first < input->features; first += block) {
        int end = least(input->features, first + block);
        for (int c = 0; c < tile->columns; c++) {
            ptrdiff_t start = (ptrdiff_t)index[c] * input->stride;
            const uint8_t *bytes = (const uint8_t *)input->data + start;
            const float *floats = (const float *)input->data + start;
            const int *order = input->order;
            float *to = values_at(tile, input->first_row) + c;
            if (input->is_bytes)
                for (int f = first; f < end; f++) to[f * ROW] = bytes[order[f]];
            else if (order)
                for (int f = first; f < end; f++) to[f * ROW] = floats[order[f]];
            else
                for (int f = first; f < end; f++) to[f * ROW] = floats[f];
        }
        for (int f = first; f < end; f++) {
            float *x = values_at(tile, input->first_row + f), limit = input->limit;
            if (input->order) EACH_VECTOR(c, tile) AT(x + c) *= input->scale[0];
            else EACH_VECTOR(c, tile)
            AT(x + c) = clip((AT(x + c) - input->shift[f]) * input->scale[f], -limit, limit);
        }
    }
}

static void activate(const Layer *layer, Tile *tile, int first, int count) {
    for (int unit = first; unit < first + count; unit++) {
        float *y = values_at(tile, layer->output_row + unit);
        switch (layer->activation) {
        case TANH:
            EACH_VECTOR(c, tile) AT(y + c) = hyperbolic_tangent(AT(y + c));
            break;
        case RELU:
            EACH_VECTOR(c, tile) AT(y + c) = only(~(AT(y + c) < 0), AT(y + c));
            break;
        case LEAKY_RELU:
            EACH_VECTOR(c, tile) AT(y + c) = at_least(AT(y + c), 0.01f * AT(y + c));
            break;
        case ELU:
            EACH_VECTOR(c, tile)
            AT(y + c) = where(AT(y + c) > 0, AT(y + c), exponential(AT(y + c)) - 1);
            break;
        case SILU:
            EACH_VECTOR(c, tile) {
                Vector x = AT(y + c), gate = 1 / (1 + exponential(-x));
                AT(y + c) = x * gate;
                AT(values_at(tile, layer->slope_row + unit) + c) = gate * (1 + x * (1 - gate));
            }
        }
    }
}

/* Multiply the gradients of some outputs by the activation's slope. */
static void activate_backward(const Layer *layer, Tile *tile, int first, int count) {
    for (int unit = first; unit < first + count; unit++) {
        const float *y = values_at(tile, layer->output_row + unit);
        float *g = gradients_at(tile, layer->output_row + unit);
        switch (layer->activation) {
        case TANH:
            EACH_VECTOR(c, tile) AT(g + c) *= 1 - AT(y + c) * AT(y + c);
            break;
        case RELU:
            EACH_VECTOR(c, tile) AT(g + c) = only(AT(y + c) > 0, AT(g + c));
            break;
        case LEAKY_RELU:
            EACH_VECTOR(c, tile) AT(g + c) *= where(AT(y + c) < 0, all(0.01f), all(1));
            break;
        case ELU:
            EACH_VECTOR(c, tile) AT(g + c) *= at_most(AT(y + c) + 1, all(1));
            break;
        case SILU:
            EACH_VECTOR(c, tile) AT(g + c) *= AT(values_at(tile, layer->slope_row + unit) + c);
        }
    }
}

/* RMS normalisation. It keeps the normalised units, and after them the factor that made them. */
static void normalize(const Layer *layer, const float *weights, Tile *tile) {
    const int units = layer->outputs;
    const float *gain = weights + layer->gain, *offset = gain + units;
    float *y = values_at(tile, layer->output_row), *kept = values_at(tile, layer->normalized_row);
    float *factor = kept + units * ROW;
    EACH_VECTOR(c, tile) AT(factor + c) = all(0);
    for (int u = 0; u < units; u++)
        EACH_VECTOR(c, tile) AT(factor + c) += AT(y + u * ROW + c) * AT(y + u * ROW + c);
    EACH_VECTOR(c, tile) AT(factor + c) = 1 / square_root(AT(factor + c) / (float)units + 1e-6f);
    for (int u = 0; u < units; u++) {
        Vector unit_gain = all(gain[u]), unit_offset = all(offset[u]);
        EACH_VECTOR(c, tile) {
            Vector normalized = AT(kept + u * ROW + c) = AT(y + u * ROW + c) * AT(factor + c);
            AT(y + u * ROW + c) = normalized * unit_gain + unit_offset;
        }
    }
}

static void normalize_backward(const Layer *layer, const float *weights, float *gradient,
                               Tile *tile) {
    const int units = layer->outputs;
    const float *kept = values_at(tile, layer->normalized_row), *factor = kept + units * ROW;
    float *g = gradients_at(tile, layer->output_row), along[TILE] = {0};
    for (int u = 0; u < units; u++) {
        Vector of_gain = {0}, of_offset = {0}, gain = all(weights[layer->gain + u]);
        EACH_VECTOR(c, tile) {
            Vector incoming = AT(g + u * ROW + c), product = incoming * AT(kept + u * ROW + c);
            of_offset += incoming;
            of_gain += product;
            AT(along + c) += gain * product;
        }
        if (gradient) {
            gradient[layer->gain + u] += sum_lanes(of_gain);
            gradient[layer->gain + units + u] += sum_lanes(of_offset);
        }
    }
    EACH_VECTOR(c, tile) AT(along + c) /= (float)units;
    for (int u = 0; u < units; u++) {
        Vector gain = all(weights[layer->gain + u]);
        EACH_VECTOR(c, tile)
        AT(g + u * ROW + c) =
            AT(factor + c) * (gain * AT(g + u * ROW + c) - AT(kept + u * ROW + c) * AT(along + c));
    }
}

/* The first input row of an output pixel. Each line of its patch is one run of adjacent rows. */
INLINE int patch_row(const Layer *layer, int y, int x) {
    return layer->input_row + (y * layer->input_width + x) * layer->stride * layer->channels;
}

static void forward_layer(const Layer *layer, const float *weights, Tile *tile) {
    const int outputs = layer->outputs, run = layer->size * layer->channels;
    for (int pixel = 0; pixel < layer->height * layer->width; pixel++) {
        Product product = {
            .a = weights + layer->weight,
            .a_row = 1,
            .a_depth = outputs,
            .a_run = run * outputs,
            .b = values_at(tile, patch_row(layer, pixel / layer->width, pixel % layer->width)),
            .b_depth = ROW,
            .b_run = layer->input_width * layer->channels * ROW,
            .c = values_at(tile, layer->output_row + pixel * outputs),
            .c_row = ROW,
            .bias = weights + layer->bias,
            .rows = outputs,
            .columns = tile->columns,
            .depth = run,
            .runs = layer->size,
        };
        multiply(product, layer->in_bfloat16);
        if (layer->gain >= 0) normalize(layer, weights, tile);
        activate(layer, tile, pixel * outputs, outputs);
    }
}

static void forward_layers(const Network *network, const float *weights, Tile *tile) {
    for (int i = 0; i < network->layer_count; i++)
        forward_layer(&network->layers[i], weights, tile);
}

static void forward(const Network *network, const float *weights, Tile *tile, const int *index) {
    for (int i = 0; i < network->input_count; i++) load_input(&network->inputs[i], tile, index);
    forward_layers(network, weights, tile);
}

/* Add what one line of output pixels says about the weights. `g` holds that line's gradients. */
static void add_weight_gradients(const Layer *layer, float *gradient, Tile *tile, int y,
                                 const float *g) {
    const int outputs = layer->outputs, run = layer->size * layer->channels;
    for (int unit = 0; unit < layer->width * outputs; unit++) {
        Vector sum = {0};
        EACH_VECTOR(c, tile) sum += AT(g + unit * ROW + c);
        gradient[layer->bias + unit % outputs] += sum_lanes(sum);
    }
    /* A product needs the outputs in whole strips. A few more are summed one at a time. */
    const int extra = outputs % STRIP, whole = outputs - extra,
              pads = extra > 4 || layer->width > 1;
    const int wide = whole + (extra && pads ? STRIP : 0), stride = wide + 16;
    float *by_sample = tile->spare, *edge = by_sample + layer->width * TILE * stride;
    for (int x = 0; x < layer->width; x++)
        transpose(g + x * outputs * ROW, ROW, by_sample + x * TILE * stride, stride,
                  least(wide, outputs), tile->columns);
    for (int line = 0; line < layer->size; line++) {
        float *sums = gradient + layer->weight + line * run * outputs;
        Product product = {
            .a = values_at(tile,
                           patch_row(layer, y, 0) + line * layer->input_width * layer->channels),
            .a_row = ROW,
            .a_depth = 1,
            .a_run = layer->stride * layer->channels * ROW,
            .b = by_sample,
            .b_depth = stride,
            .b_run = TILE * stride,
            .c = sums,
            .c_row = outputs,
            .rows = run,
            .columns = whole,
            .depth = tile->columns,
            .runs = layer->width,
        };
        multiply(product, layer->in_bfloat16);
        if (wide > whole) {
            __builtin_memset(edge, 0, run * STRIP * sizeof(float));
            product.b += whole, product.c = edge, product.c_row = product.columns = STRIP;
            multiply(product, layer->in_bfloat16);
        }
        for (int k = 0; k < run && extra; k++)
            for (int j = 0; j < extra; j++) {
                Vector sum = {0};
                if (!pads) EACH_VECTOR(c, tile)
                sum += AT(product.a + k * ROW + c) * AT(g + (whole + j) * ROW + c);
                sums[k * outputs + whole + j] += pads ? edge[k * STRIP + j] : sum_lanes(sum);
            }
    }
}

static void backward_layer(const Layer *layer, const float *weights, float *gradient, Tile *tile) {
    const int outputs = layer->outputs, run = layer->size * layer->channels;
    const int line_units = layer->width * outputs, skipped = layer->back_from;
    for (int y = 0; y < layer->height; y++) {
        float *g = gradients_at(tile, layer->output_row + y * line_units);
        activate_backward(layer, tile, y * line_units, line_units);
        if (layer->gain >= 0) normalize_backward(layer, weights, gradient, tile);
        if (gradient) add_weight_gradients(layer, gradient, tile, y, g);
        for (int x = 0; x < layer->width && skipped < layer->channels; x++)
            for (int line = 0; line < layer->size; line++) {
                int row = patch_row(layer, y, x) + line * layer->input_width * layer->channels;
                Product product = {
                    .a = weights + layer->weight + (line * run + skipped) * outputs,
                    .a_row = outputs,
                    .a_depth = 1,
                    .b = g + x * outputs * ROW,
                    .b_depth = ROW,
                    .c = gradients_at(tile, row + skipped),
                    .c_row = ROW,
                    .rows = run - skipped,
                    .columns = tile->columns,
                    .depth = outputs,
                    .runs = 1,
                };
                multiply(product, layer->in_bfloat16);
            }
        __builtin_memset(g, 0, line_units * ROW * sizeof(float));
    }
}

/* Given the outputs' gradients, add to those of the weights, unless `gradient` is null. */
static void backward(const Network *network, const float *weights, float *gradient, Tile *tile) {
    for (int i = network->layer_count - 1; i >= 0; i--)
        backward_layer(&network->layers[i], weights, gradient, tile);
}
