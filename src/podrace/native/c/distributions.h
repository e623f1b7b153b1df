/* What an actor's outputs say, for one vector of samples. See nets/distributions.py and heads.py.

   Each function takes the address of its first row, at the vector's column. */
#pragma once
#include "network.h"

#define LOG_SQRT_2PI 0.91893853f
#define ILLEGAL -1e30f /* The log probability of a masked choice. */
#define LARGEST_VALUE 5.0f
#define LARGEST_LOGIT 40.0f

/* `choice` counts through all the discrete dimensions. */
static Flags is_legal(const Head *head, const void *mask, int choice, const int *index) {
    float lanes[LANES];
    if (!mask) return all(0) == 0;
    for (int i = 0; i < LANES; i++)
        lanes[i] = ((const uint8_t *)mask)[(ptrdiff_t)index[i] * head->total_choices + choice];
    return AT(lanes) != 0;
}

/* Turn one dimension's logits into log probabilities, in place. */
static void log_softmax(const Head *head, float *logits, int first, int count, const void *mask,
                        const int *index) {
    Vector largest = all(ILLEGAL), sum = {0};
    for (int k = 0; k < count; k++) {
        AT(logits + k * ROW) =
            where(is_legal(head, mask, first + k, index), AT(logits + k * ROW), all(ILLEGAL));
        largest = at_least(AT(logits + k * ROW), largest);
    }
    for (int k = 0; k < count; k++) sum += exponential(AT(logits + k * ROW) - largest);
    Vector log_sum = logarithm(sum);
    for (int k = 0; k < count; k++) AT(logits + k * ROW) = AT(logits + k * ROW) - largest - log_sum;
}

INLINE Vector probability_of(Vector log_p) { return only(log_p > ILLEGAL / 2, exponential(log_p)); }

/* The log of tanh's slope, in a form that is finite where tanh rounds to 1. */
static Vector log_tanh_slope(Vector raw) {
    Vector size = at_least(raw, -raw);
    return 2 * (0.69314718f - size - logarithm(1 + exponential(-2 * size)));
}

typedef struct {
    Vector value, log_prob, deviation;
    Flags is_free; /* Whether the log deviation is within its limits, and so has a gradient. */
} SquashedSample;

/* Sample continuous dimension `d` of a squashed head, whose outputs start at `output`. */
static SquashedSample sample_squashed(const Head *head, const float *weights, const float *output,
                                      int d, Vector noise) {
    const float *mean = output + (head->total_choices + d) * ROW;
    Vector unlimited = AT(mean + head->continuous * ROW) + weights[head->log_std + d];
    Vector log_std = clip(unlimited, -20, 2), deviation = exponential(log_std);
    Vector raw = AT(mean) + deviation * noise;
    Vector log_prob = -0.5f * noise * noise - log_std - LOG_SQRT_2PI - log_tanh_slope(raw);
    return (SquashedSample){hyperbolic_tangent(raw), log_prob, deviation, log_std == unlimited};
}

INLINE float atom_value(int atom, int atoms) {
    return LARGEST_VALUE * (2.0f * atom / (atoms - 1) - 1);
}

/* Write the probabilities of the atoms to `to`, and return the mean value. `term` may be null.

   With one atom, the estimate is the number itself. See nets/choice_values.py. */
static Vector estimate(const float *base, const float *term, int atoms, float *to) {
    if (atoms == 1 && term) return AT(to) = AT(base) + AT(term);
    if (atoms == 1) return AT(to) = AT(base);
    Vector sum = {0}, mean = {0};
    for (int a = 0; a < atoms; a++) {
        Vector logit = AT(base + a * ROW);
        if (term) logit += AT(term + a * ROW);
        sum += AT(to + a * ROW) =
            power_of_two(clip(logit, -LARGEST_LOGIT, LARGEST_LOGIT) * 1.44269504f);
    }
    Vector factor = 1 / sum;
    for (int a = 0; a < atoms; a++) mean += (AT(to + a * ROW) *= factor) * atom_value(a, atoms);
    return mean;
}

/* For a head of values: the first best legal choice of a dimension, and how many are legal. */
static Vector best_choice(const Head *head, const float *output, int first, int count,
                          const void *mask, const int *index, float *spare, Vector *legal_count) {
    Vector best = {0}, highest = all(-__builtin_inff());
    *legal_count = all(0);
    for (int k = 0; k < count; k++) {
        Flags legal = is_legal(head, mask, first + k, index);
        Vector value =
            estimate(output, output + (1 + first + k) * head->atoms * ROW, head->atoms, spare);
        Flags is_better = legal & (value > highest);
        best = where(is_better, all(k), best) + 0 * value;
        highest = where(is_better, value, highest);
        *legal_count += only(legal, all(1));
    }
    return best;
}

/* The chance that epsilon-greedy play takes a given legal choice at random. */
static Vector random_chance(const Head *head, const float *weights, Vector legal_count,
                            Vector *epsilon) {
    *epsilon = clip(all(weights[head->epsilon]), 1e-9f, 0.999f);
    return *epsilon / at_least(legal_count, all(1));
}
