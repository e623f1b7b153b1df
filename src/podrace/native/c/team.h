/* Shares tasks between the calling thread and any helpers that turn up.

   A task's result never depends on the thread that runs it. So a helper may be late, or never come.
   Helpers are Python's threads, which enter through `help`. */
#pragma once
#include "vector.h"
#include "types.h"

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void);
#define yield_core SwitchToThread
#else
int sched_yield(void);
#define yield_core sched_yield
#endif

#define SPINS_BEFORE_YIELDING 2000

typedef void (*Task)(void *job, int index, Tile *tile);

static void wait_a_moment(int *spins) {
    if (++*spins > SPINS_BEFORE_YIELDING) yield_core();
}

/* Take a task that is waiting, if there is one. A thread prefers those whose data it had before. */
static int run_one_task(Team *team, int thread) {
    uint64_t waiting = __atomic_load_n(&team->waiting, __ATOMIC_ACQUIRE);
    if (!waiting) return 0;
    int index = thread;
    while (index < 64 && !(waiting >> index & 1)) index += team->threads;
    if (index >= 64) index = 63 - __builtin_clzll(waiting);
    uint64_t bit = (uint64_t)1 << index;
    if (__atomic_fetch_and(&team->waiting, ~bit, __ATOMIC_ACQ_REL) & bit) {
        ((Task)team->task)(team->job, index, &team->tiles[thread]);
        __atomic_fetch_sub(&team->running, 1, __ATOMIC_RELEASE);
    }
    return 1;
}

/* Run from 1 to 64 tasks, and return when all are done. */
static void run_tasks(Team *team, Task task, void *job, int count) {
    team->task = (void *)task;
    team->job = job;
    __atomic_store_n(&team->running, count, __ATOMIC_RELAXED);
    __atomic_store_n(&team->waiting, ~(uint64_t)0 >> (64 - count), __ATOMIC_RELEASE);
    while (run_one_task(team, 0)) {
    }
    for (int spins = 0; __atomic_load_n(&team->running, __ATOMIC_ACQUIRE);) wait_a_moment(&spins);
}

EXPORT void help(Team *team, int thread) {
    unsigned mode = begin_flushing();
    for (int spins = 0; !__atomic_load_n(&team->is_finished, __ATOMIC_ACQUIRE);) {
        if (run_one_task(team, thread)) spins = 0;
        else wait_a_moment(&spins);
    }
    end_flushing(mode);
}

/* The first of `count` samples that belongs to one of `parts` tasks. Parts are whole tiles. */
static int part_start(int count, int parts, int index) {
    int64_t tiles = (count + TILE - 1) / TILE;
    return least(count, (int)(tiles * index / parts) * TILE);
}
