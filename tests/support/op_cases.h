/* The tables of op cases, which drive the tests of gradients, of strides and of kernels. */
#ifndef TESTS_SUPPORT_OP_CASES_H
#define TESTS_SUPPORT_OP_CASES_H

#include "support/check.h"

enum { MOST_INPUTS = 4 };

typedef struct op_case {
    const char *name;
    ls_tensor *(*run)(ls_tensor *const *inputs);
    int input_count;
    ls_shape shapes[MOST_INPUTS];
    enum { EITHER_SIGN, POSITIVE, DISTINCT } values; /* distinct: no ties among 1024 in a row */
    /* An op that needs nothing but its inputs is named here, with no `run`. */
    ls_tensor *(*unary)(ls_tensor *x);
    ls_tensor *(*binary)(ls_tensor *a, ls_tensor *b);
} op_case;

/* Each is in the file of its name, and ends with a case that has no name. Sizes are mostly odd, so
 * that they end inside a vector. The large ones get several threads. */
extern const op_case elementwise_cases[];
extern const op_case shapes_cases[];
extern const op_case reductions_cases[];
extern const op_case layers_cases[];
extern const op_case images_cases[];
extern const op_case losses_cases[];

/* A case's result, and the gradients of a fixed random weighting of it. */
typedef struct op_outcome {
    ls_tensor *result;
    ls_tensor *weights;
    ls_tensor *grads[MOST_INPUTS];
} op_outcome;

/* Random float64 inputs that every floating type holds exactly, and that keep clear of 0, where
 * division and ReLU are not smooth. */
void make_inputs(const op_case *tested, ls_tensor **inputs);

/* Whether a test can afford to run the case once for each element, or each allocation. */
bool is_small(const op_case *tested);

/* These give the same dropout masks and the same weighting on every call. */
ls_tensor *apply_case(const op_case *tested, ls_tensor *const *inputs);
op_outcome run_with_gradients(const op_case *tested, ls_tensor *const *inputs);

/* The same in a pass that creates a graph, from `leaves` and from the weights, which are one too.
 */
op_outcome run_recording_gradients(const op_case *tested, ls_tensor *const *leaves);

void expect_same_outcome(const op_case *tested, op_outcome actual, op_outcome expected,
                         double tolerance);

/* Runs `test` once for each case, which it finds in its state. */
int run_for_each_op(const char *title, CMUnitTestFunction test);
int run_for_each_small_op(const char *title, CMUnitTestFunction test);

#endif
