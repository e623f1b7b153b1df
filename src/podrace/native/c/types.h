/* What Python hands to the kernels. structs.py reads this file, so keep one field on each line.

   A tile is up to TILE samples. Each feature and each unit of a network has a row in the tile, with
   a column for each sample. Fields that end in `_row` are such rows. Weights are one flat array, in
   the order and the layout of the JAX modules, and `weight`, `bias` and so on are places in it. */
#pragma once

#define TILE 64
#define ROW 80 /* The floats from one row to the next. With 64, rows would share cache sets. */

#define LINEAR 0
#define TANH 1
#define RELU 2
#define LEAKY_RELU 3
#define SILU 4
#define ELU 5

/* Observations with a row for each sample, and how they become features. */
typedef struct {
    const void *data;
    const int *order;   /* For an image, the element that each feature comes from. */
    const float *shift; /* For a vector, what to subtract from each feature. */
    const float *scale; /* Then the factor. An image has only one. */
    float limit;
    int features;
    int stride;
    int is_bytes;
    int first_row;
} Input;

/* A convolution without padding. A dense layer is one whose size, height and width are 1. */
typedef struct {
    int input_row;
    int output_row;
    int channels;
    int outputs;
    int size;
    int stride;
    int input_width;
    int height;
    int width;
    int weight;
    int bias;
    int gain; /* -1, or the place of an RMS normalisation's gains, which its offsets follow. */
    int normalized_row;
    int activation;
    int slope_row;
    int in_bfloat16; /* Whether the factors of its products are rounded to that. */
    int back_from; /* Gradients go back to the channels from this one on. */
} Layer;

typedef struct {
    const Input *inputs;
    const Layer *layers;
    int input_count;
    int layer_count;
    int first_weight;
    int weight_count;
} Network;

/* One thread's memory. `gradients` has the rows of `values`, and is zero between tiles. */
typedef struct {
    float *values;
    float *gradients;
    float *spare;
    int columns;
} Tile;

/* What an actor's outputs mean. See nets/heads.py. */
typedef struct {
    const int *choices;
    int dimensions; /* The discrete ones. */
    int total_choices;
    int widest;
    int continuous;
    int output_row;
    int log_std;
    int squash;
    float mean_scale;
    int epsilon; /* -1, unless the outputs are values. */
    int atoms;
} Head;

typedef struct {
    Network actor;
    Head head;
    Tile tile;
    const float *weights;
    const void *mask;
    const float *noise;
    float *results; /* For each sample, its action and then each dimension's log probability. */
    int rows;
} Acting;

/* Weights that are optimised together, by one task. */
typedef struct {
    int start;
    int count;
    int units; /* Unless it is 0, they are a matrix with this many columns, each of length 1. */
    int group;
    int task;
    float squared_norm;
} Block;

/* Adam. Each slice of a minibatch has its own gradients, which are added in a fixed order. */
typedef struct {
    float *weights;
    float *mean;
    float *variance;
    float *target; /* A slowly moving copy of the weights, or null. */
    float *gradients;
    Block *blocks;
    int size;
    int slices;
    int block_count;
    int tasks;
    int steps;
    float epsilon;
    float target_rate;
    float first_rate; /* For the blocks of group 0. */
    float second_rate;
    float first_clip;
    float second_clip;
} Optimiser;

/* The threads that share a call. See team.h. */
typedef struct {
    Tile *tiles;
    int threads;
    int is_finished;
    uint64_t waiting;
    int running;
    void *task;
    void *job;
} Team;

typedef struct {
    Network actor;
    Network critic;
    Head head;
    Optimiser optimiser;
    int value_row;
    int is_shared;
    int per_dimension;
    float held_share;
    const void *mask;
    const float *action;
    const float *held_noise;
    float *log_prob; /* With `per_dimension`, a column for each dimension. */
    float *value;
    const float *advantage;
    const float *target;
    const int *minibatches; /* The samples of each gradient step. -1 is padding. */
    int rows;
    int minibatch_size;
    int steps;
    int step;
    float share;
    float clip_range;
    float entropy_coef;
    float value_coef;
    float max_grad_norm;
    float kl_limit;
    float *slice_metrics;
    float *metrics;
} PPO;

/* The minibatches of a replay learner. Transition i has the observations 2i and 2i + 1. */
typedef struct {
    const void *mask;
    const float *action;
    const float *reward;
    const float *discount; /* It is 0 after a termination. */
    const float *noise;
    int minibatch_size;
    int steps;
    int step;
    float *slice_metrics;
    float *metrics;
} Replayed;

typedef struct {
    Network actor;
    Network critic;
    Network twins; /* The critic's layers that come after the action. */
    Head head;
    Optimiser actor_optimiser;
    Optimiser critic_optimiser;
    Replayed batch;
    int action_row;
    int first_twin_row;
    int second_twin_row;
    int log_temperature;
    int first_step;
    int actor_every;
    float action_gain;
    float target_entropy;
} SAC;

typedef struct {
    Network actor;
    Head head;
    Optimiser optimiser;
    Replayed batch;
} DQN;
