/* Adam, with gradient clipping, unit-length weights and a target network. See nets/optimisers.py.
 */
#pragma once
#include "team.h"
#include "network.h"

#define FIRST_DECAY 0.9
#define SECOND_DECAY 0.999

/* Return a slice's gradients, after zeroing those of a network. */
static float *fresh_gradient(const Optimiser *optimiser, const Network *network, int slice) {
    float *gradient = optimiser->gradients + (ptrdiff_t)slice * optimiser->size;
    __builtin_memset(gradient + network->first_weight, 0, network->weight_count * sizeof(float));
    return gradient;
}

/* Add all the slices' gradients into the first's. */
static void sum_slices(const Optimiser *optimiser, Block *block) {
    float *gradient = optimiser->gradients + block->start;
    const ptrdiff_t size = optimiser->size, slices = optimiser->slices;
    Vector squares = {0};
    for (int i = 0, left = block->count; left > 0; i += LANES, left -= LANES) {
        Vector sum = read_up_to(gradient + i, left);
        for (int slice = 1; slice < slices; slice++)
            sum += read_up_to(gradient + slice * size + i, left);
        write_up_to(gradient + i, left, sum);
        squares += sum * sum;
    }
    block->squared_norm = sum_lanes(squares);
}

static void make_unit_length(float *weights, int inputs, int units) {
    for (int unit = 0, left = units; left > 0; unit += LANES, left -= LANES) {
        Vector squares = {0};
        for (int i = 0; i < inputs; i++) {
            Vector weight = read_up_to(weights + i * units + unit, left);
            squares += weight * weight;
        }
        Vector factor = 1 / square_root(squares + 1e-12f);
        for (int i = 0; i < inputs; i++) {
            float *row = weights + i * units + unit;
            write_up_to(row, left, read_up_to(row, left) * factor);
        }
    }
}

static void descend(const Optimiser *o, const Block *block) {
    const float clip = block->group ? o->second_clip : o->first_clip, epsilon = o->epsilon;
    const float rate = (block->group ? o->second_rate : o->first_rate) /
                       (1 - __builtin_pow(FIRST_DECAY, o->steps));
    const float unbias = 1 / (1 - __builtin_pow(SECOND_DECAY, o->steps));
    const float first_share = 1 - FIRST_DECAY, second_share = 1 - SECOND_DECAY;
    float *weights = o->weights + block->start, *gradients = o->gradients + block->start;
    float *means = o->mean + block->start, *variances = o->variance + block->start;
    for (int i = 0, left = block->count; left > 0; i += LANES, left -= LANES) {
        Vector gradient = clip * read_up_to(gradients + i, left);
        Vector mean = read_up_to(means + i, left), variance = read_up_to(variances + i, left);
        mean += first_share * (gradient - mean);
        variance += second_share * (gradient * gradient - variance);
        Vector change = rate * mean / (square_root(variance * unbias) + epsilon);
        write_up_to(means + i, left, mean);
        write_up_to(variances + i, left, variance);
        write_up_to(weights + i, left, read_up_to(weights + i, left) - change);
    }
    if (block->units) make_unit_length(weights, block->count / block->units, block->units);
    if (!o->target) return;
    float *targets = o->target + block->start, target_rate = o->target_rate;
    for (int i = 0, left = block->count; left > 0; i += LANES, left -= LANES) {
        Vector target = read_up_to(targets + i, left);
        write_up_to(targets + i, left,
                    target + target_rate * (read_up_to(weights + i, left) - target));
    }
}

#define EACH_BLOCK(block, optimiser, index)                                                        \
    for (Block *block = optimiser->blocks; block < optimiser->blocks + optimiser->block_count;     \
         block++)                                                                                  \
        if (block->task == index)

static void sum_task(void *job, int index, Tile *tile) {
    Optimiser *optimiser = job;
    EACH_BLOCK(block, optimiser, index) sum_slices(optimiser, block);
}

static void descend_task(void *job, int index, Tile *tile) {
    Optimiser *optimiser = job;
    EACH_BLOCK(block, optimiser, index) descend(optimiser, block);
}

static void sum_and_descend_task(void *job, int index, Tile *tile) {
    Optimiser *optimiser = job;
    EACH_BLOCK(block, optimiser, index) sum_slices(optimiser, block), descend(optimiser, block);
}

/* The norm of a group's gradient, after `sum_task`. */
static float gradient_norm(const Optimiser *optimiser, int group) {
    float sum = 0;
    for (int i = 0; i < optimiser->block_count; i++)
        if (optimiser->blocks[i].group == group) sum += optimiser->blocks[i].squared_norm;
    return __builtin_sqrtf(sum);
}

static void count_step(Optimiser *optimiser) { optimiser->steps += optimiser->steps < INT32_MAX; }

/* Take a step with no clipping. */
static void optimise(Team *team, Optimiser *optimiser) {
    count_step(optimiser);
    optimiser->first_clip = optimiser->second_clip = 1;
    run_tasks(team, sum_and_descend_task, optimiser, optimiser->tasks);
}
