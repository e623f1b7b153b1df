/* The gradient steps of SAC and DQN. algorithms/sac/update.py and dqn.py are the references. */
#include "acting.h"
#include "optimiser.h"

#define SLICE_METRICS 16 /* A cache line for each slice. */
enum { FIRST_LOSS, SECOND_LOSS, VALUE, POLICY_LOSS, ENTROPY, ACTOR_STEPS, METRICS };

/* A tile of transitions, with the numbers of their observations. */
typedef struct {
    Samples samples;
    int now[TILE], next[TILE];
} Steps;

#define EACH_TILE(steps, batch, optimiser, slice, tile)                                            \
    for (int first = part_start((batch)->minibatch_size, (optimiser)->slices, slice),              \
             end = part_start((batch)->minibatch_size, (optimiser)->slices, slice + 1);            \
         first < end && take_steps(&steps, batch, tile, first, end); first += TILE)

static int take_steps(Steps *steps, const Replayed *batch, Tile *tile, int first, int end) {
    const int start = batch->step * batch->minibatch_size;
    steps->samples =
        take_samples(tile, NULL, start + first, start + end, 1.0f / batch->minibatch_size);
    for (int c = 0; c < TILE; c++) {
        steps->now[c] = 2 * steps->samples.index[c];
        steps->next[c] = steps->now[c] + 1;
    }
    return 1;
}

static void keep_metrics(Replayed *batch, int slice, const Vector *metrics) {
    for (int m = 0; m < METRICS; m++)
        batch->slice_metrics[slice * SLICE_METRICS + m] += sum_lanes(metrics[m]);
}

static void add_up_metrics(Replayed *batch, int slices) {
    for (int slice = 0; slice < slices; slice++)
        for (int m = 0; m < METRICS; m++)
            batch->metrics[m] += batch->slice_metrics[slice * SLICE_METRICS + m];
}

/* The rows in which a loss keeps its target, and the estimates that it works with. */
INLINE float *spare_rows(const Tile *tile, int atoms, int which, int c) {
    return tile->spare + which * (atoms + 1) * ROW + c;
}
enum { TARGET, FIRST, SECOND };

/* Write the estimate of reward + discount * next to `target`, which needs one row more. */
static void back_up(const float *next, int atoms, Vector reward, Vector discount, float *target) {
    if (atoms == 1) {
        AT(target) = reward + discount * AT(next);
        return;
    }
    for (int a = 0; a <= atoms; a++) AT(target + a * ROW) = all(0);
    for (int a = 0; a < atoms; a++) {
        Vector moved = reward + discount * atom_value(a, atoms);
        Vector position = clip((moved / LARGEST_VALUE + 1) * ((atoms - 1) / 2.0f), 0, atoms - 1);
        Flags below = __builtin_convertvector(only(position == position, position), Flags);
        Vector upper = AT(next + a * ROW) * (position - __builtin_convertvector(below, Vector));
        Vector lower = AT(next + a * ROW) - upper;
        for (int i = 0; i < LANES; i++) {
            target[below[i] * ROW + i] += lower[i];
            target[(below[i] + 1) * ROW + i] += upper[i];
        }
    }
}

/* Return the loss of an `estimate`, and replace it by the loss's gradient for its outputs. */
static Vector compare(float *estimated, const float *target, int atoms, Vector share) {
    if (atoms == 1) {
        Vector error = AT(estimated) - AT(target);
        AT(estimated) = 2 * error * share;
        return error * error * share;
    }
    Vector loss = {0};
    for (int a = 0; a < atoms; a++) {
        loss -= AT(target + a * ROW) * logarithm(AT(estimated + a * ROW));
        AT(estimated + a * ROW) = (AT(estimated + a * ROW) - AT(target + a * ROW)) * share;
    }
    return loss * share;
}

/* SAC */

INLINE int twin_row(const SAC *sac, int twin) {
    return twin ? sac->second_twin_row : sac->first_twin_row;
}

static SquashedSample sample_action(const SAC *sac, Tile *tile, const int *index, int c, int draw,
                                    int d, Vector *noise) {
    const int size = sac->head.continuous;
    *noise = gather(sac->batch.noise + draw * size + d, 2 * size, index + c);
    const float *output = values_at(tile, sac->head.output_row) + c;
    return sample_squashed(&sac->head, sac->actor_optimiser.weights, output, d, *noise);
}

/* Run the actor, give the critic its sampled actions, and write each sample's entropy. */
static void choose_actions(const SAC *sac, Tile *tile, const Steps *steps, const int *obs, int draw,
                           float *entropy) {
    forward(&sac->actor, sac->actor_optimiser.weights, tile, obs);
    EACH_VECTOR(c, tile) {
        AT(entropy + c) = all(0);
        for (int d = 0; d < sac->head.continuous; d++) {
            Vector noise;
            SquashedSample sample =
                sample_action(sac, tile, steps->samples.index, c, draw, d, &noise);
            AT(values_at(tile, sac->action_row + d) + c) = sac->action_gain * sample.value;
            AT(entropy + c) -= sample.log_prob;
        }
    }
}

static Vector estimate_twin(const SAC *sac, Tile *tile, int twin, int c) {
    const int atoms = sac->head.atoms;
    return estimate(values_at(tile, twin_row(sac, twin)) + c, NULL, atoms,
                    spare_rows(tile, atoms, FIRST + twin, c));
}

static Vector temperature_of(const SAC *sac) {
    return exponential(all(sac->actor_optimiser.weights[sac->log_temperature]));
}

static void soft_targets(const SAC *sac, Tile *tile, const Steps *steps) {
    const int atoms = sac->head.atoms;
    float entropy[TILE];
    choose_actions(sac, tile, steps, steps->next, 0, entropy);
    forward(&sac->critic, sac->critic_optimiser.target, tile, steps->next);
    EACH_VECTOR(c, tile) {
        Flags first_is_lower = estimate_twin(sac, tile, 0, c) < estimate_twin(sac, tile, 1, c);
        float *lower = spare_rows(tile, atoms, FIRST, c),
              *second = spare_rows(tile, atoms, SECOND, c);
        for (int a = 0; a < atoms; a++)
            AT(lower + a * ROW) = where(first_is_lower, AT(lower + a * ROW), AT(second + a * ROW));
        const int *index = steps->samples.index + c;
        Vector discount = gather(sac->batch.discount, 1, index);
        Vector reward =
            gather(sac->batch.reward, 1, index) + discount * temperature_of(sac) * AT(entropy + c);
        back_up(lower, atoms, reward, discount, spare_rows(tile, atoms, TARGET, c));
    }
}

static void critic_task(void *job, int slice, Tile *tile) {
    SAC *sac = job;
    Optimiser *optimiser = &sac->critic_optimiser;
    const int atoms = sac->head.atoms, size = sac->head.continuous;
    float *gradient = fresh_gradient(optimiser, &sac->critic, slice);
    Vector metrics[METRICS] = {0};
    Steps steps;
    EACH_TILE(steps, &sac->batch, optimiser, slice, tile) {
        soft_targets(sac, tile, &steps);
        for (int d = 0; d < size; d++)
            EACH_VECTOR(c, tile)
            AT(values_at(tile, sac->action_row + d) + c) =
                sac->action_gain * gather(sac->batch.action + d, size, steps.samples.index + c);
        forward(&sac->critic, optimiser->weights, tile, steps.now);
        EACH_VECTOR(c, tile) for (int twin = 0; twin < 2; twin++) {
            Vector share = AT(steps.samples.share + c);
            float *g = gradients_at(tile, twin_row(sac, twin)) + c;
            Vector value = estimate(values_at(tile, twin_row(sac, twin)) + c, NULL, atoms, g);
            metrics[FIRST_LOSS + twin] +=
                compare(g, spare_rows(tile, atoms, TARGET, c), atoms, share);
            if (twin == 0) metrics[VALUE] += value * share;
        }
        backward(&sac->critic, optimiser->weights, gradient, tile);
    }
    keep_metrics(&sac->batch, slice, metrics);
}

/* Return the lower twin's value, and write the gradients of minus that value. */
static Vector raise_lower_value(const SAC *sac, Tile *tile, int c, Vector share) {
    const int atoms = sac->head.atoms;
    Vector values[2] = {estimate_twin(sac, tile, 0, c), estimate_twin(sac, tile, 1, c)};
    Vector first_share =
        where(values[0] == values[1], share / 2, only(values[0] < values[1], share));
    for (int twin = 0; twin < 2; twin++) {
        const float *p = spare_rows(tile, atoms, FIRST + twin, c);
        float *g = gradients_at(tile, twin_row(sac, twin)) + c;
        Vector pull = twin ? first_share - share : -first_share;
        for (int a = 0; a < atoms && atoms > 1; a++)
            AT(g + a * ROW) = pull * AT(p + a * ROW) * (atom_value(a, atoms) - values[twin]);
        if (atoms == 1) AT(g) = pull;
    }
    return at_most(values[0], values[1]);
}

static void actor_task(void *job, int slice, Tile *tile) {
    SAC *sac = job;
    const Head *head = &sac->head;
    Optimiser *optimiser = &sac->actor_optimiser;
    float *gradient = fresh_gradient(optimiser, &sac->actor, slice), entropy[TILE];
    gradient[sac->log_temperature] = 0;
    Vector metrics[METRICS] = {0}, temperature = temperature_of(sac);
    Steps steps;
    EACH_TILE(steps, &sac->batch, optimiser, slice, tile) {
        choose_actions(sac, tile, &steps, steps.now, 1, entropy);
        forward(&sac->critic, sac->critic_optimiser.weights, tile, steps.now);
        EACH_VECTOR(c, tile) {
            Vector share = AT(steps.samples.share + c),
                   value = raise_lower_value(sac, tile, c, share);
            metrics[POLICY_LOSS] -= (value + temperature * AT(entropy + c)) * share;
            metrics[ENTROPY] += AT(entropy + c) * share;
            gradient[sac->log_temperature] +=
                sum_lanes((AT(entropy + c) - sac->target_entropy) * share);
        }
        __builtin_memset(gradients_at(tile, sac->action_row), 0,
                         head->continuous * ROW * sizeof(float));
        backward(&sac->twins, sac->critic_optimiser.weights, NULL, tile);
        EACH_VECTOR(c, tile) for (int d = 0; d < head->continuous; d++) {
            Vector noise, warmth = temperature * AT(steps.samples.share + c);
            SquashedSample sample = sample_action(sac, tile, steps.samples.index, c, 1, d, &noise);
            const float *by_action = gradients_at(tile, sac->action_row + d) + c;
            Vector by_raw = AT(by_action) * sac->action_gain * (1 - sample.value * sample.value) +
                            2 * warmth * sample.value;
            Vector by_log_std = only(sample.is_free, by_raw * sample.deviation * noise - warmth);
            AT(gradients_at(tile, head->output_row + d) + c) = by_raw;
            AT(gradients_at(tile, head->output_row + head->continuous + d) + c) = by_log_std;
            gradient[head->log_std + d] += sum_lanes(by_log_std);
        }
        backward(&sac->actor, optimiser->weights, gradient, tile);
    }
    keep_metrics(&sac->batch, slice, metrics);
}

EXPORT void sac_steps(Team *team, SAC *sac) {
    unsigned mode = begin_flushing();
    const int slices = sac->critic_optimiser.slices;
    float *log_temperature = sac->actor_optimiser.weights + sac->log_temperature;
    for (Replayed *batch = &sac->batch; batch->step < batch->steps; batch->step++) {
        run_tasks(team, critic_task, sac, slices);
        optimise(team, &sac->critic_optimiser);
        if ((sac->first_step + batch->step) % sac->actor_every) continue;
        run_tasks(team, actor_task, sac, slices);
        optimise(team, &sac->actor_optimiser);
        *log_temperature = clip(all(*log_temperature), -20, 15)[0];
        batch->metrics[ACTOR_STEPS]++;
    }
    add_up_metrics(&sac->batch, slices);
    end_flushing(mode);
}

/* DQN, for one discrete dimension */

/* Copy the outputs' term for each sample's own choice. */
static void select_term(const Head *head, const float *output, Vector choice, float *to) {
    for (int k = 0; k < head->total_choices; k++)
        for (int a = 0; a < head->atoms; a++) {
            Vector term = AT(output + ((1 + k) * head->atoms + a) * ROW);
            AT(to + a * ROW) = k ? where(choice == (float)k, term, AT(to + a * ROW)) : term;
        }
}

static void double_q_targets(const DQN *dqn, Tile *tile, const Steps *steps) {
    const Head *head = &dqn->head;
    const float *output = values_at(tile, head->output_row);
    float best[TILE];
    Vector legal_count;
    forward(&dqn->actor, dqn->optimiser.weights, tile, steps->next);
    EACH_VECTOR(c, tile)
    AT(best + c) = best_choice(head, output + c, 0, head->total_choices, dqn->batch.mask,
                               steps->next + c, tile->spare, &legal_count);
    forward_layers(&dqn->actor, dqn->optimiser.target, tile);
    EACH_VECTOR(c, tile) {
        const int *index = steps->samples.index + c;
        float *next = spare_rows(tile, head->atoms, FIRST, c);
        select_term(head, output + c, AT(best + c), next);
        estimate(output + c, next, head->atoms, next);
        back_up(next, head->atoms, gather(dqn->batch.reward, 1, index),
                gather(dqn->batch.discount, 1, index), spare_rows(tile, head->atoms, TARGET, c));
    }
}

static Vector exploration_entropy(const DQN *dqn, const int *index) {
    Vector legal_count = {0}, epsilon;
    for (int k = 0; k < dqn->head.total_choices; k++)
        legal_count += only(is_legal(&dqn->head, dqn->batch.mask, k, index), all(1));
    Vector chance = random_chance(&dqn->head, dqn->optimiser.weights, legal_count, &epsilon);
    Vector greedy = 1 - epsilon + chance;
    return -greedy * logarithm(greedy) - (legal_count - 1) * chance * logarithm(chance);
}

static void dqn_task(void *job, int slice, Tile *tile) {
    DQN *dqn = job;
    const Head *head = &dqn->head;
    const int atoms = head->atoms;
    float *gradient = fresh_gradient(&dqn->optimiser, &dqn->actor, slice);
    Vector metrics[METRICS] = {0};
    Steps steps;
    EACH_TILE(steps, &dqn->batch, &dqn->optimiser, slice, tile) {
        double_q_targets(dqn, tile, &steps);
        forward(&dqn->actor, dqn->optimiser.weights, tile, steps.now);
        EACH_VECTOR(c, tile) {
            const float *output = values_at(tile, head->output_row) + c;
            float *g = gradients_at(tile, head->output_row) + c;
            Vector share = AT(steps.samples.share + c);
            Vector taken = gather(dqn->batch.action, 1, steps.samples.index + c);
            select_term(head, output, taken, g);
            metrics[VALUE] += estimate(output, g, atoms, g) * share;
            metrics[FIRST_LOSS] += compare(g, spare_rows(tile, atoms, TARGET, c), atoms, share);
            metrics[ENTROPY] += exploration_entropy(dqn, steps.now + c) * share;
            for (int k = 0; k < head->total_choices; k++)
                for (int a = 0; a < atoms; a++)
                    AT(g + ((1 + k) * atoms + a) * ROW) = only(taken == (float)k, AT(g + a * ROW));
        }
        backward(&dqn->actor, dqn->optimiser.weights, gradient, tile);
    }
    keep_metrics(&dqn->batch, slice, metrics);
}

EXPORT void dqn_steps(Team *team, DQN *dqn) {
    unsigned mode = begin_flushing();
    for (Replayed *batch = &dqn->batch; batch->step < batch->steps; batch->step++) {
        run_tasks(team, dqn_task, dqn, dqn->optimiser.slices);
        optimise(team, &dqn->optimiser);
    }
    add_up_metrics(&dqn->batch, dqn->optimiser.slices);
    end_flushing(mode);
}
