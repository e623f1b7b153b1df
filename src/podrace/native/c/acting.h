/* Inference: from observations and noise to actions. See `Inference.trace_decision`. */
#pragma once
#include "distributions.h"

/* Write a dimension's epsilon-greedy log probabilities to `to`. */
static void epsilon_greedy(const Acting *job, const float *output, int first, int count,
                           const int *index, float *to) {
    Vector legal_count, epsilon;
    Vector best = best_choice(&job->head, output, first, count, job->mask, index, to, &legal_count);
    Vector chance = random_chance(&job->head, job->weights, legal_count, &epsilon);
    for (int k = 0; k < count; k++)
        AT(to + k * ROW) = logarithm(chance + only(best == (float)k, 1 - epsilon)) + 0 * best;
}

static void act_on_vector(Acting *job, const Samples *samples, int c) {
    const Head *head = &job->head;
    const int *index = samples->index + c, action_size = head->dimensions + head->continuous;
    const int gumbels = head->dimensions * head->widest, noise_size = gumbels + head->continuous;
    float *output = values_at(&job->tile, head->output_row) + c;
    for (int d = 0, first = 0; d < action_size; d++) {
        Vector action = {0}, log_prob = {0};
        if (d < head->dimensions) {
            const int count = head->choices[d];
            float *log_p = head->epsilon < 0 ? output + first * ROW : job->tile.spare;
            if (head->epsilon >= 0) epsilon_greedy(job, output, first, count, index, log_p);
            log_softmax(head, log_p, first, count, job->mask, index);
            Vector highest = all(-__builtin_inff());
            for (int k = 0; k < count; k++) {
                Vector noisy = AT(log_p + k * ROW) +
                               gather(job->noise + d * head->widest + k, noise_size, index);
                Flags is_higher = noisy > highest;
                action = where(is_higher, all(k), action) + 0 * noisy;
                log_prob = where(is_higher, AT(log_p + k * ROW), log_prob);
                highest = where(is_higher, noisy, highest);
            }
            first += count;
        } else {
            const int own = d - head->dimensions;
            Vector noise = gather(job->noise + gumbels + own, noise_size, index);
            if (head->squash) {
                SquashedSample sample = sample_squashed(head, job->weights, output, own, noise);
                action = sample.value, log_prob = sample.log_prob;
            } else {
                Vector log_std = all(job->weights[head->log_std + own]);
                Vector mean = AT(output + (head->total_choices + own) * ROW) * head->mean_scale;
                action = mean + exponential(log_std) * noise;
                log_prob = -0.5f * noise * noise - log_std - LOG_SQRT_2PI;
            }
        }
        scatter(action, job->results + d, 2 * action_size, samples, c);
        scatter(log_prob, job->results + action_size + d, 2 * action_size, samples, c);
    }
}

EXPORT void act(Acting *job) {
    unsigned mode = begin_flushing();
    for (int first = 0; first < job->rows; first += TILE) {
        Samples samples = take_samples(&job->tile, NULL, first, job->rows, 1);
        forward(&job->actor, job->weights, &job->tile, samples.index);
        for (int c = 0; c < samples.count; c += LANES) act_on_vector(job, &samples, c);
    }
    end_flushing(mode);
}
