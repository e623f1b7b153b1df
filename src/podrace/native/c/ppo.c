/* PPO's update. algorithms/policy_gradient/ is the reference, and says what each term means. */
#include "acting.h"
#include "optimiser.h"

#define MAX_LOG_RATIO 20.0f
#define EVALUATION_TASKS 16

/* What a slice measures, and then what is added to `metrics`. */
enum { POLICY_LOSS, ENTROPY, KL, CLIP_FRACTION, VALUE_LOSS, POLICY_LOSS_SIZE, GRAD_NORM, APPLIED };
#define SLICE_METRICS 16 /* A cache line for each slice. */

static int ratio_count(const PPO *ppo) {
    return ppo->per_dimension ? ppo->head.dimensions + ppo->head.continuous : 1;
}

/* A Gaussian dimension, given any noise that was held when the agent acted. */
typedef struct {
    Vector log_prob, by_mean, by_log_std;
} Gaussian;

static Gaussian gaussian(const PPO *ppo, const float *output, int d, const int *index) {
    const Head *head = &ppo->head;
    Vector log_std = all(ppo->optimiser.weights[head->log_std + d]), held = {0};
    if (ppo->held_noise) {
        held = __builtin_sqrtf(ppo->held_share) * exponential(log_std) *
               gather(ppo->held_noise + d, head->continuous, index);
        log_std += 0.5f * logarithm(all(1 - ppo->held_share));
    }
    Vector mean = AT(output + (head->total_choices + d) * ROW) * head->mean_scale + held;
    Vector action =
        gather(ppo->action + head->dimensions + d, head->dimensions + head->continuous, index);
    Vector precision = exponential(-log_std), z = (action - mean) * precision;
    return (Gaussian){
        .log_prob = -0.5f * z * z - log_std - LOG_SQRT_2PI,
        .by_mean = z * precision * head->mean_scale,
        .by_log_std = z * z - 1 + z * precision * held,
    };
}

/* Write the log probability of each ratio to the spare rows. Logits become log probabilities. */
static void score_actions(const PPO *ppo, Tile *tile, const int *index, int c) {
    const Head *head = &ppo->head;
    const int action_size = head->dimensions + head->continuous;
    float *output = values_at(tile, head->output_row) + c;
    for (int r = 0; r < ratio_count(ppo); r++) AT(tile->spare + r * ROW) = all(0);
    for (int d = 0, first = 0; d < action_size; d++) {
        float *sum = tile->spare + (ppo->per_dimension ? d * ROW : 0);
        if (d >= head->dimensions) {
            AT(sum) += gaussian(ppo, output, d - head->dimensions, index).log_prob;
            continue;
        }
        log_softmax(head, output + first * ROW, first, head->choices[d], ppo->mask, index);
        Vector action = gather(ppo->action + d, action_size, index);
        for (int k = 0; k < head->choices[d]; k++, first++)
            AT(sum) += only(action == (float)k, AT(output + first * ROW));
    }
}

/* Replace each log probability in the spare rows by the clipped loss's gradient for it. */
static void surrogate(const PPO *ppo, Tile *tile, const int *index, Vector share, Vector *metrics) {
    const int count = ratio_count(ppo);
    Vector advantage = gather(ppo->advantage, 1, index), part = share / (float)count;
    for (int r = 0; r < count; r++) {
        Vector difference = AT(tile->spare + r * ROW) - gather(ppo->log_prob + r, count, index);
        Vector log_ratio = at_most(difference, all(MAX_LOG_RATIO)), ratio = exponential(log_ratio);
        Vector clipped = clip(ratio, 1 - ppo->clip_range, 1 + ppo->clip_range);
        Vector gain = ratio * advantage, clipped_gain = clipped * advantage;
        Flags is_held = (clipped_gain < gain) | (difference > MAX_LOG_RATIO);
        AT(tile->spare + r * ROW) = only(~is_held, -gain * part);
        metrics[POLICY_LOSS] -= at_most(gain, clipped_gain) * part;
        metrics[CLIP_FRACTION] += only(clipped != ratio, part);
        metrics[KL] += at_least(ratio - 1 - log_ratio, all(0)) * share;
    }
}

/* Write the gradients of the actor's outputs, and add to those of its log deviations. */
static void policy_loss(const PPO *ppo, Tile *tile, const Samples *samples, int c, float *gradient,
                        Vector *metrics) {
    const Head *head = &ppo->head;
    const int *index = samples->index + c, action_size = head->dimensions + head->continuous;
    const float *output = values_at(tile, head->output_row) + c;
    float *g = gradients_at(tile, head->output_row) + c;
    Vector share = AT(samples->share + c);
    score_actions(ppo, tile, index, c);
    surrogate(ppo, tile, index, share, metrics);
    for (int d = 0, first = 0; d < head->dimensions; first += head->choices[d++]) {
        Vector pull = AT(tile->spare + (ppo->per_dimension ? d * ROW : 0)), entropy = {0};
        Vector action = gather(ppo->action + d, action_size, index);
        for (int k = first; k < first + head->choices[d]; k++)
            entropy -=
                (AT(g + k * ROW) = probability_of(AT(output + k * ROW))) * AT(output + k * ROW);
        for (int k = first; k < first + head->choices[d]; k++) {
            Vector p = AT(g + k * ROW), by_entropy = p * (AT(output + k * ROW) + entropy);
            AT(g + k * ROW) = pull * (only(action == (float)(k - first), all(1)) - p) +
                              ppo->entropy_coef * share * by_entropy;
        }
        metrics[ENTROPY] += entropy * share;
    }
    for (int d = 0; d < head->continuous; d++) {
        Vector pull = AT(tile->spare + (ppo->per_dimension ? (head->dimensions + d) * ROW : 0));
        Vector part = ppo->per_dimension ? share / (float)head->continuous : share;
        Gaussian terms = gaussian(ppo, output, d, index);
        AT(g + (head->total_choices + d) * ROW) = pull * terms.by_mean;
        gradient[head->log_std + d] +=
            sum_lanes(pull * terms.by_log_std - ppo->entropy_coef * part);
        metrics[ENTROPY] +=
            (ppo->optimiser.weights[head->log_std + d] + 0.5f + LOG_SQRT_2PI) * part;
    }
}

static void value_loss(const PPO *ppo, Tile *tile, const Samples *samples, int c, Vector *metrics) {
    Vector error =
        AT(values_at(tile, ppo->value_row) + c) - gather(ppo->target, 1, samples->index + c);
    Vector share = AT(samples->share + c);
    AT(gradients_at(tile, ppo->value_row) + c) = 2 * ppo->value_coef * error * share;
    metrics[VALUE_LOSS] += error * error * share;
}

/* One slice of the minibatch, through the actor or the critic, or both if they share layers. */
static void gradient_task(void *job, int index, Tile *tile) {
    PPO *ppo = job;
    const int slice = ppo->is_shared ? index : index / 2, slices = ppo->optimiser.slices;
    const int acts = ppo->is_shared || index % 2 == 0, values = ppo->is_shared || index % 2;
    const float *weights = ppo->optimiser.weights;
    const int *list = ppo->minibatches + (ptrdiff_t)ppo->step * ppo->minibatch_size;
    float *gradient = NULL;
    if (acts) gradient = fresh_gradient(&ppo->optimiser, &ppo->actor, slice);
    if (values) gradient = fresh_gradient(&ppo->optimiser, &ppo->critic, slice);
    Vector metrics[VALUE_LOSS + 1] = {0};
    const int end = part_start(ppo->minibatch_size, slices, slice + 1);
    for (int first = part_start(ppo->minibatch_size, slices, slice); first < end; first += TILE) {
        Samples samples = take_samples(tile, list, first, end, ppo->share);
        if (acts) forward(&ppo->actor, weights, tile, samples.index);
        if (values) {
            forward(&ppo->critic, weights, tile, samples.index);
            EACH_VECTOR(c, tile) value_loss(ppo, tile, &samples, c, metrics);
            backward(&ppo->critic, weights, gradient, tile);
        }
        if (acts) {
            EACH_VECTOR(c, tile) policy_loss(ppo, tile, &samples, c, gradient, metrics);
            backward(&ppo->actor, weights, gradient, tile);
        }
    }
    for (int m = 0; m <= VALUE_LOSS; m++)
        ppo->slice_metrics[index * SLICE_METRICS + m] = sum_lanes(metrics[m]);
}

static void evaluate_task(void *job, int index, Tile *tile) {
    PPO *ppo = job;
    const int end = part_start(ppo->rows, EVALUATION_TASKS, index + 1), count = ratio_count(ppo);
    for (int first = part_start(ppo->rows, EVALUATION_TASKS, index); first < end; first += TILE) {
        Samples samples = take_samples(tile, NULL, first, end, 1);
        if (ppo->log_prob || ppo->is_shared)
            forward(&ppo->actor, ppo->optimiser.weights, tile, samples.index);
        forward(&ppo->critic, ppo->optimiser.weights, tile, samples.index);
        EACH_VECTOR(c, tile) {
            scatter(AT(values_at(tile, ppo->value_row) + c), ppo->value, 1, &samples, c);
            if (!ppo->log_prob) continue;
            score_actions(ppo, tile, samples.index + c, c);
            for (int r = 0; r < count; r++)
                scatter(AT(tile->spare + r * ROW), ppo->log_prob + r, count, &samples, c);
        }
    }
}

/* Fill `value` for all rows, and `log_prob` too unless it is null. */
EXPORT void ppo_evaluate(Team *team, PPO *ppo) {
    unsigned mode = begin_flushing();
    run_tasks(team, evaluate_task, ppo, EVALUATION_TASKS);
    end_flushing(mode);
}

/* Leave the gradient of minibatch number `step` in the first slice. Return the number of tasks. */
EXPORT int ppo_gradient(Team *team, PPO *ppo) {
    const int *list = ppo->minibatches + (ptrdiff_t)ppo->step * ppo->minibatch_size;
    int real = 0, tasks = ppo->optimiser.slices * (ppo->is_shared ? 1 : 2);
    for (int i = 0; i < ppo->minibatch_size; i++) real += list[i] >= 0;
    ppo->share = 1.0f / real;
    run_tasks(team, gradient_task, ppo, tasks);
    run_tasks(team, sum_task, &ppo->optimiser, ppo->optimiser.tasks);
    return tasks;
}

/* Take the gradient steps, up to the first that finds the policy past the KL limit. */
EXPORT void ppo_descend(Team *team, PPO *ppo) {
    unsigned mode = begin_flushing();
    Optimiser *optimiser = &ppo->optimiser;
    int is_within_limit = 1;
    for (ppo->step = 0; ppo->step < ppo->steps && is_within_limit; ppo->step++) {
        float metrics[APPLIED + 1] = {0};
        for (int task = 0, tasks = ppo_gradient(team, ppo); task < tasks; task++)
            for (int m = 0; m <= VALUE_LOSS; m++)
                metrics[m] += ppo->slice_metrics[task * SLICE_METRICS + m];
        is_within_limit = !(metrics[KL] > ppo->kl_limit);
        if (!is_within_limit) optimiser->first_rate = optimiser->second_rate = 0;
        float actor_norm = gradient_norm(optimiser, 0), critic_norm = gradient_norm(optimiser, 1);
        optimiser->first_clip =
            actor_norm < ppo->max_grad_norm ? 1 : ppo->max_grad_norm / actor_norm;
        optimiser->second_clip =
            critic_norm < ppo->max_grad_norm ? 1 : ppo->max_grad_norm / critic_norm;
        count_step(optimiser);
        run_tasks(team, descend_task, optimiser, optimiser->tasks);
        metrics[POLICY_LOSS_SIZE] = __builtin_fabsf(metrics[POLICY_LOSS]);
        metrics[GRAD_NORM] = actor_norm;
        metrics[APPLIED] = is_within_limit;
        for (int m = 0; m <= APPLIED; m++) ppo->metrics[m] += metrics[m];
    }
    end_flushing(mode);
}
