/* x integrates gain * u. `quirk` gives it one of the faults that real FMUs have, and from time
 * `fail_at` a step returns `fail_with`. fmus.py names both kinds. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { NONE, GLOBAL, STALE, STALE_GLOBAL, RESET_CRASHES, RESET_HANGS, PROCESS_WIDE, FILES, NOISY };
enum { EULER_TANK = NOISY + 1, DIVIDING_TANK, DISCRETE, WRITES };
enum { NOT_A_NUMBER = 6, CRASH };

static double shared;

static double load(double *v) {
    double value = v[x];
    if (v[quirk] == GLOBAL || v[quirk] == STALE_GLOBAL) value = shared;
    if (v[quirk] == PROCESS_WIDE) value = atof(getenv("INTEGRATOR"));
    if (v[quirk] == FILES) {
        FILE *file = fopen("state.txt", "r");
        if (fscanf(file, "%lf", &value) != 1) abort();
        fclose(file);
    }
    return value;
}

static void store(double *v, double value) {
    char text[40];
    v[x] = shared = value;
    snprintf(text, sizeof text, "%.17g", value);
    if (v[quirk] == PROCESS_WIDE) setenv("INTEGRATOR", text, 1);
    if (v[quirk] == FILES) {
        FILE *file = fopen("state.txt", "w");
        fputs(text, file);
        fclose(file);
        puts("Wrote the state.");
    }
}

static int initialize(double *v) {
    if (v[episodes]++ && v[quirk] == RESET_CRASHES) raise(SIGSEGV);
    while (v[episodes] > 1 && v[quirk] == RESET_HANGS) sleep(1);
    store(v, v[quirk] == STALE ? v[x] : v[quirk] == STALE_GLOBAL ? shared : v[x0]);
    v[pid] = v[done] = v[gear_seen] = v[echo] = v[echo + 1] = 0;
    return OK;
}

/* A tank that drains through a hole. From x0, with no inflow, x is (sqrt(x0) - time / 20)^2. */
static int drain(double *v, double step) {
    long parts = v[quirk] == DIVIDING_TANK ? lround(step / SOLVER_STEP) : 1;
    double length = v[quirk] == DIVIDING_TANK ? SOLVER_STEP : step;
    while (parts--) v[x] += length * (v[gain] * v[u] - sqrt(v[x]) / 10);
    return v[x] >= 0 ? OK : FAILED;
}

static int advance(double *v, double time, double step) {
    if (v[quirk] == EULER_TANK || v[quirk] == DIVIDING_TANK) return drain(v, step);
    if (v[quirk] == DISCRETE) step = 1; /* Its sample time, whatever is asked. */
    if (v[quirk] == WRITES && write(1, "A step.\n", 8) < 0) return FAILED;
    int failure = time > v[fail_at] - 1e-9 ? v[fail_with] : OK;
    if (failure == CRASH) raise(SIGSEGV);
    double rate = v[brake] ? 0 : v[gain] * v[u] + (v[quirk] == NOISY) * getpid();
    store(v, failure == NOT_A_NUMBER ? NAN : load(v) + rate * step);
    v[pid] = time > 5.5 ? getpid() : 0; /* Later than the checks at start-up look. */
    v[done] = v[x] > 10;
    v[gear_seen] = v[gear];
    for (int i = 0; i < 2; i++) v[echo + i] = v[pair + i];
    return failure == NOT_A_NUMBER ? OK : failure;
}

/* Any string sets x0 to its length in bytes. An instance begins with its variables. */
unsigned fmi2SetString(void *c, const unsigned vr[], size_t n, const char *const values[]) {
    ((double *)c)[x0] = strlen(values[0]);
    return OK;
}
