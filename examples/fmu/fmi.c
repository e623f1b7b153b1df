/* Makes a model's two functions a co-simulation FMU, for FMI 2 or 3. build.py compiles it.
 *
 * A model keeps its variables in one array, indexed by their names, and defines
 *     static int initialize(double *v);
 *     static int advance(double *v, double time, double step);
 * A call that the standard does not allow in the current state fails, or aborts. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OK, WARNING, DISCARD, FAILED, FATAL, STOP };

#include "variables.h" /* The names, and COUNT, START, SIZE, SOLVER_STEP and FIXED_STEP. */
#include MODEL

#if FMI == 2
#include "fmi2Functions.h"
#else
#include "fmi3Functions.h"
#endif

enum { INSTANTIATED, INITIALIZING, STEPPING, HALTED, TERMINATED, BROKEN, DEAD };

typedef struct {
    double v[COUNT], time;
    int state, wants_to_stop;
    void *environment;
#if FMI == 2
    fmi2CallbackLogger log;
#else
    fmi3LogMessageCallback log;
#endif
} Instance;

static int fail(Instance *self, int status, const char *why) {
#if FMI == 2
    self->log(self->environment, "model", status, "logStatusError", "%s", why);
#else
    self->log(self->environment, status, "logStatusError", why);
#endif
    self->state = status == FATAL ? DEAD : status == FAILED ? BROKEN : HALTED;
    return status;
}

static int restart(Instance *self) {
    if (self->state == DEAD) abort();
    for (int i = 0; i < COUNT; i++)
        if (!isnan(START[i])) self->v[i] = START[i];
    self->state = INSTANTIATED;
    self->wants_to_stop = 0;
    return OK;
}

static int enter(Instance *self) {
    if (self->state != INSTANTIATED) return fail(self, FAILED, "It was not reset.");
    self->state = INITIALIZING;
    return OK;
}

static int leave(Instance *self) {
    if (self->state != INITIALIZING || initialize(self->v))
        return fail(self, FAILED, "It cannot start.");
    self->state = STEPPING;
    return OK;
}

static int do_step(Instance *self, double time, double step) {
    double multiple = step / SOLVER_STEP;
    if (self->state != STEPPING) return fail(self, FAILED, "It cannot step now.");
    if (fabs(time - self->time) > 1e-9) return fail(self, FAILED, "That is not the model's time.");
    if (fabs(multiple - (FIXED_STEP ? 1 : round(multiple))) > 1e-6)
        return fail(self, FAILED, "That step does not suit the solver.");
    int status = advance(self->v, time, step);
    self->time = time + step;
    if (status != STOP) return status ? fail(self, status, "The solver did not converge.") : OK;
    self->wants_to_stop = 1;
    self->state = HALTED;
    return FMI == 2 ? DISCARD : OK;
}

static int terminate(Instance *self) {
    if (self->state != STEPPING && self->state != HALTED) abort();
    self->state = TERMINATED;
    return OK;
}

static void release(Instance *self) {
    if (self->state == DEAD) abort();
    free(self);
}

#define EACH(statement)                                \
    Instance *self = c;                                \
    for (size_t i = 0, k = 0; i < n; i++)              \
        for (int j = 0; j < SIZE[vr[i]]; j++, k++) statement; \
    return OK;
#define ACCESSORS(get, set, Status, Type, ...)                                               \
    Status get(void *c, const unsigned vr[], size_t n, Type values[], ##__VA_ARGS__) {       \
        EACH(values[k] = self->v[vr[i] + j])                                                 \
    }                                                                                        \
    Status set(void *c, const unsigned vr[], size_t n, const Type values[], ##__VA_ARGS__) { \
        EACH(self->v[vr[i] + j] = values[k])                                                 \
    }

#if FMI == 2
const char *fmi2GetVersion(void) { return fmi2Version; }
const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }

void *fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                      const fmi2CallbackFunctions *callbacks, int visible, int logging) {
    Instance *self = calloc(1, sizeof *self);
    self->log = callbacks->logger;
    self->environment = callbacks->componentEnvironment;
    restart(self);
    return self;
}

fmi2Status fmi2SetupExperiment(void *c, int has_tolerance, double tolerance, double start,
                               int has_stop, double stop) {
    ((Instance *)c)->time = start;
    return OK;
}

fmi2Status fmi2GetBooleanStatus(void *c, const fmi2StatusKind kind, int *value) {
    *value = ((Instance *)c)->wants_to_stop;
    return kind == fmi2Terminated ? OK : DISCARD;
}

fmi2Status fmi2EnterInitializationMode(void *c) { return enter(c); }
fmi2Status fmi2ExitInitializationMode(void *c) { return leave(c); }
fmi2Status fmi2DoStep(void *c, double time, double step, int _) { return do_step(c, time, step); }
fmi2Status fmi2Terminate(void *c) { return terminate(c); }
fmi2Status fmi2Reset(void *c) { return restart(c); }
void fmi2FreeInstance(void *c) { release(c); }
ACCESSORS(fmi2GetReal, fmi2SetReal, fmi2Status, double)
ACCESSORS(fmi2GetInteger, fmi2SetInteger, fmi2Status, int)
ACCESSORS(fmi2GetBoolean, fmi2SetBoolean, fmi2Status, int)
#else
const char *fmi3GetVersion(void) { return fmi3Version; }

void *fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String resources,
                                  bool visible, bool logging, bool events, bool early,
                                  const unsigned required[], size_t n, void *environment,
                                  fmi3LogMessageCallback log, fmi3IntermediateUpdateCallback _) {
    Instance *self = calloc(1, sizeof *self);
    self->log = log;
    self->environment = environment;
    restart(self);
    return self;
}

fmi3Status fmi3EnterInitializationMode(void *c, bool has_tolerance, double tolerance, double start,
                                       bool has_stop, double stop) {
    ((Instance *)c)->time = start;
    return enter(c);
}

fmi3Status fmi3DoStep(void *c, double time, double step, bool _, bool *event, bool *stop,
                      bool *early, double *reached) {
    int status = do_step(c, time, step);
    *event = *early = false;
    *stop = ((Instance *)c)->wants_to_stop;
    *reached = ((Instance *)c)->time;
    return status;
}

fmi3Status fmi3ExitInitializationMode(void *c) { return leave(c); }
fmi3Status fmi3Terminate(void *c) { return terminate(c); }
fmi3Status fmi3Reset(void *c) { return restart(c); }
void fmi3FreeInstance(void *c) { release(c); }
ACCESSORS(fmi3GetFloat64, fmi3SetFloat64, fmi3Status, double, size_t count)
ACCESSORS(fmi3GetInt32, fmi3SetInt32, fmi3Status, int32_t, size_t count)
ACCESSORS(fmi3GetBoolean, fmi3SetBoolean, fmi3Status, bool, size_t count)
#endif
