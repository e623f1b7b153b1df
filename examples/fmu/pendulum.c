/* A rod on a weak motor, to be swung up and held. The equations are Gymnasium's Pendulum-v1.
 * burn_s and sleep_s make each control step cost what a large model's would. */
#include <time.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void spend(double burn, double sleep) {
    struct timespec left = {(time_t)sleep, (long)(1e9 * fmod(sleep, 1))};
    while (sleep > 0 && nanosleep(&left, &left)) {}
    for (double until = burn > 0 ? cpu_seconds() + burn : 0; until && cpu_seconds() < until;)
        for (volatile int i = 0; i < 2000; i++) {}
}

static int write_outputs(double *v) {
    v[cos_angle] = cos(v[angle]);
    v[sin_angle] = sin(v[angle]);
    return OK;
}

static int initialize(double *v) {
    v[angle] = v[start_angle];
    v[speed] = v[start_speed];
    v[reward] = 0;
    return write_outputs(v);
}

static int advance(double *v, double time, double step) {
    double push = fmax(-2, fmin(2, v[torque])), lean = remainder(v[angle], 2 * M_PI);
    v[reward] = -(lean * lean + 0.1 * v[speed] * v[speed] + 0.001 * push * push);
    for (long left = lround(step / SOLVER_STEP); left > 0; left--) {
        double acceleration = 15 * sin(v[angle]) + 3 * push / v[mass];
        v[speed] = fmax(-8, fmin(8, v[speed] + acceleration * SOLVER_STEP));
        v[angle] += v[speed] * SOLVER_STEP;
    }
    spend(v[burn_s], v[sleep_s]);
    return write_outputs(v);
}
