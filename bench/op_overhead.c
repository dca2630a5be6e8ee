/* The fixed cost of an op: forward, backward and freeing of a chain of 1000 ops on 4 floats, where
 * the arithmetic itself is nothing. Prints the median nanoseconds per op of each chain as JSON.
 * op_overhead.py runs the same chains in PyTorch, in turn with this. */
#include <lockstep/lockstep.h>

#include <stdlib.h>
#include <time.h>

enum { LENGTH = 1000, WARMUPS = 20, REPEATS = 201 };

/* Op number `index` of a chain. `w` is a leaf. */
typedef ls_tensor *(*link_fn)(ls_tensor *x, ls_tensor *w, int index);

static ls_tensor *scale(ls_tensor *x, ls_tensor *w, int index) {
    (void)w;
    (void)index;
    return ls_scale(x, 1.0001);
}

static ls_tensor *mul(ls_tensor *x, ls_tensor *w, int index) {
    (void)index;
    return ls_mul(x, w);
}

static ls_tensor *mixed(ls_tensor *x, ls_tensor *w, int index) {
    switch (index % 4) {
    case 0:
        return ls_mul(x, w);
    case 1:
        return ls_add(x, w);
    case 2:
        return ls_relu(x);
    default:
        return ls_scale(x, 0.5);
    }
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_chain(link_fn link) {
    double start = nanoseconds();
    ls_scope scope = ls_scope_begin();
    ls_tensor *w = ls_set_requires_grad(ls_full(LS_FLOAT32, LS_SHAPE(4), 1), true);
    ls_tensor *x = ls_set_requires_grad(ls_full(LS_FLOAT32, LS_SHAPE(4), 1), true);
    for (int index = 0; index < LENGTH; index++) {
        x = link(x, w, index);
    }
    ls_backward(ls_sum(x, NULL), NULL);
    ls_scope_end(scope);
    return (nanoseconds() - start) / LENGTH;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_time(link_fn link) {
    double times[WARMUPS + REPEATS];
    for (int i = 0; i < WARMUPS + REPEATS; i++) {
        times[i] = time_chain(link);
    }
    qsort(times + WARMUPS, REPEATS, sizeof *times, compare);
    return times[WARMUPS + REPEATS / 2];
}

int main(void) {
    ls_set_threads(1);
    double times[] = {median_time(scale), median_time(mul), median_time(mixed)};
    if (ls_ok()) {
        printf("{\"scale\": %.1f, \"mul\": %.1f, \"mixed\": %.1f}\n", times[0], times[1], times[2]);
    }
    return ls_error_report(stderr);
}
