/* Steers a simulated mass to the origin with the controller of controller.py, and times each step. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "controller.h"

enum { STEPS = 100000 };

static long latencies[STEPS];
static _Alignas(64) char scratch[CONTROLLER_SCRATCH_BYTES + 1];

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

int main(void) {
    const double period = 0.01;
    double position[2] = {3, -4}, velocity[2] = {0, 0};
    double mean[4] = {0}, covariance[4 * 4] = {[0] = 1, [5] = 1, [10] = 1, [15] = 1}, measurement[2], force[2];

    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < 2; i++) measurement[i] = position[i] + 0.1 * ((double)rand() / RAND_MAX - 0.5);
        long long began = nanoseconds();
        /* The new estimate replaces the old one. */
        if (controller_call(mean, covariance, measurement, mean, covariance, force, scratch) != XLACORE_OK) return 1;
        latencies[step] = nanoseconds() - began;
        for (int i = 0; i < 2; i++) {
            position[i] += period * (velocity[i] + period * force[i] / 2);
            velocity[i] += period * force[i];
        }
    }
    qsort(latencies, STEPS, sizeof *latencies, ascending);
    printf("distance from the origin: 5.000 at first, %.3f at last\n", hypot(position[0], position[1]));
    printf("latency: median %ld ns, 99.9th percentile %ld ns\n", latencies[STEPS / 2], latencies[STEPS - STEPS / 1000]);
    return 0;
}
