/* A model-exchange FMU for FMI 2 or 3, which refuses calls that the standard does not allow.
 * A ball is dropped from 1 m, and keeps half its speed at each bounce. A clock ticks every 0.25 s.
 * Each x[i] follows x' = u[i] - rate * x from x0[i]. In FMI 3 their number is n. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#if FMI == 2
#include "fmi2Functions.h"
#define F(name) fmi2Status fmi2##name
#else
#include "fmi3Functions.h"
#define F(name) fmi3Status fmi3##name
#endif

enum { N, RATE, FAIL_AT, STOP_AT, TICKS, HEIGHT, SPEED, U = 10, X0 = 20, X = 30, COUNT = 40 };
enum { INSTANTIATED, CONFIGURING, INITIALIZING, EVENT, CONTINUOUS, BROKEN };
typedef struct { double v[COUNT], time; int mode; } Model;
#define V (((Model *)c)->v)
#define TIME (((Model *)c)->time)
#define MODE (((Model *)c)->mode)
#define NEED(condition) if (!(condition)) { printf("Refused: %s\n", #condition); MODE = BROKEN; return 3; }
#define MOVE(from, to) { NEED(MODE == from) MODE = to; return 0; }
#define EACH for (int i = 0; i < V[N]; i++)
#define VALUES for (size_t i = 0, k = 0; i < n; i++) \
    for (int j = 0; j < (FMI == 3 && vr[i] >= U ? V[N] : 1); j++, k++)

F(Reset)(void *c) {
    memset(c, 0, sizeof(Model));
    V[N] = 2, V[RATE] = V[HEIGHT] = 1, V[FAIL_AT] = V[STOP_AT] = 1e9;
    for (int i = 0; i < 10; i++) V[X0 + i] = 1;
    return 0;
}
static void *create(void) { void *c = malloc(sizeof(Model)); RESET(c); return c; }
static int get(void *c, const unsigned vr[], size_t n, double values[]) {
    VALUES values[k] = V[vr[i] + j];
    return 0;
}
static int set(void *c, const unsigned vr[], size_t n, const double values[]) {
    VALUES {
        NEED(vr[i] != RATE || MODE != CONTINUOUS)
        V[vr[i] + j] = values[k];
    }
    return 0;
}
static int update(void *c) {
    NEED(MODE == EVENT)
    if (V[HEIGHT] <= 0 && V[SPEED] < 0) V[HEIGHT] = 1e-12, V[SPEED] *= V[SPEED] < -0.1 ? -0.5 : 0;
    if (TIME >= 0.25 * (V[TICKS] + 1)) V[TICKS]++;
    return 0;
}
static int derivatives(void *c, double d[]) {
    if (TIME > V[FAIL_AT]) { puts("The pipe has burst."); MODE = BROKEN; return 3; }
    d[0] = V[SPEED], d[1] = V[SPEED] == 0 && V[HEIGHT] < 1e-6 ? 0 : -8;
    EACH d[2 + i] = V[U + i] - V[RATE] * V[X + i];
    return 0;
}
F(ExitInitializationMode)(void *c) { EACH V[X + i] = V[X0 + i]; MOVE(INITIALIZING, EVENT) }
F(EnterEventMode)(void *c) MOVE(CONTINUOUS, EVENT)
F(EnterContinuousTimeMode)(void *c) MOVE(EVENT, CONTINUOUS)
F(Terminate)(void *c) { if (MODE == BROKEN) abort(); return 0; }
F(SetTime)(void *c, double time) { TIME = time; return 0; }
F(GetEventIndicators)(void *c, double z[], size_t n) { z[0] = V[HEIGHT]; return 0; }
F(GetNominalsOfContinuousStates)(void *c, double x[], size_t n) { while (n--) x[n] = 1; return 0; }
F(GetContinuousStates)(void *c, double x[], size_t n) {
    NEED(n == 2 + V[N])
    x[0] = V[HEIGHT], x[1] = V[SPEED];
    EACH x[2 + i] = V[X + i];
    return 0;
}
F(SetContinuousStates)(void *c, const double x[], size_t n) {
    NEED(MODE == CONTINUOUS)
    V[HEIGHT] = x[0], V[SPEED] = x[1];
    EACH V[X + i] = x[2 + i];
    return 0;
}

#if FMI == 2
void *fmi2Instantiate(fmi2String a, fmi2Type type, fmi2String b, fmi2String d,
                      const fmi2CallbackFunctions *e, int f, int g) {
    return type == fmi2ModelExchange ? create() : NULL;
}
void fmi2FreeInstance(void *c) { free(c); }
F(SetupExperiment)(void *c, int a, double b, double start, int d, double e) { return 0; }
F(EnterInitializationMode)(void *c) MOVE(INSTANTIATED, INITIALIZING)
F(GetReal)(void *c, const unsigned vr[], size_t n, double x[]) { return get(c, vr, n, x); }
F(SetReal)(void *c, const unsigned vr[], size_t n, const double x[]) { return set(c, vr, n, x); }
F(GetDerivatives)(void *c, double d[], size_t n) { return derivatives(c, d); }
F(CompletedIntegratorStep)(void *c, int _, int *event, int *stop) { return *event = *stop = 0; }
F(NewDiscreteStates)(void *c, fmi2EventInfo *info) {
    int status = update(c);
    *info = (fmi2EventInfo){0, TIME >= V[STOP_AT], 0, 1, 1, 0.25 * (V[TICKS] + 1)};
    return status;
}
#else
void *fmi3InstantiateModelExchange(fmi3String a, fmi3String b, fmi3String d, bool e, bool f,
                                   void *g, fmi3LogMessageCallback h) { return create(); }
void fmi3FreeInstance(void *c) { free(c); }
F(EnterConfigurationMode)(void *c) MOVE(INSTANTIATED, CONFIGURING)
F(ExitConfigurationMode)(void *c) MOVE(CONFIGURING, INSTANTIATED)
F(EnterInitializationMode)(void *c, bool a, double b, double d, bool e, double f)
    MOVE(INSTANTIATED, INITIALIZING)
F(GetFloat64)(void *c, const unsigned vr[], size_t n, double x[], size_t _) { return get(c, vr, n, x); }
F(SetFloat64)(void *c, const unsigned vr[], size_t n, const double x[], size_t _) { return set(c, vr, n, x); }
F(GetUInt64)(void *c, const unsigned vr[], size_t n, uint64_t x[], size_t _) { *x = V[N]; return 0; }
F(SetUInt64)(void *c, const unsigned vr[], size_t n, const uint64_t x[], size_t _) {
    NEED(MODE == CONFIGURING)
    V[N] = *x;
    return 0;
}
F(GetNumberOfContinuousStates)(void *c, size_t *n) { *n = 2 + V[N]; return 0; }
F(GetNumberOfEventIndicators)(void *c, size_t *n) { *n = 1; return 0; }
F(GetContinuousStateDerivatives)(void *c, double d[], size_t n) { return derivatives(c, d); }
F(CompletedIntegratorStep)(void *c, bool _, bool *event, bool *stop) { return *event = *stop = 0; }
F(UpdateDiscreteStates)(void *c, bool *again, bool *stop, bool *nominals, bool *values,
                        bool *has_next, double *next) {
    int status = update(c);
    *again = *nominals = false, *values = *has_next = true;
    *stop = TIME >= V[STOP_AT], *next = 0.25 * (V[TICKS] + 1);
    return status;
}
#endif
