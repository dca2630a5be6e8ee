/* One table of op cases, which drives the tests of gradients, of strides and of kernels. */
#ifndef TESTS_SUPPORT_OP_CASES_H
#define TESTS_SUPPORT_OP_CASES_H

#include "support/check.h"

enum { MOST_INPUTS = 3 };

typedef struct op_case {
    const char *name;
    ls_tensor *(*run)(ls_tensor *const *inputs);
    int input_count;
    ls_shape shapes[MOST_INPUTS];
} op_case;

/* A case's result, and the gradients of a fixed random weighting of it. */
typedef struct op_outcome {
    ls_tensor *result;
    ls_tensor *grads[MOST_INPUTS];
} op_outcome;

/* Random float64 inputs that every floating type holds exactly, and that keep clear of 0, where
 * division and ReLU are not smooth. */
void make_inputs(const op_case *tested, ls_tensor **inputs);

/* These give the same dropout masks and the same weighting on every call. */
double weighted_result(const op_case *tested, ls_tensor *const *inputs);
op_outcome run_with_gradients(const op_case *tested, ls_tensor *const *inputs);

void expect_same_outcome(const op_case *tested, op_outcome actual, op_outcome expected,
                         double tolerance);

/* Runs `test` once for each case, which it finds in its state. */
int run_for_each_op(const char *title, CMUnitTestFunction test);

#endif
