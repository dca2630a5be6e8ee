/* Elementwise kernels, each written as one expression of `x`. */
#ifndef LS_DEVICE_CPU_REFERENCE_FORMULA_H
#define LS_DEVICE_CPU_REFERENCE_FORMULA_H

#include <math.h>

#include "device/cpu/reference/reference.h"

typedef struct ls__reals {
    double a;
    double b;
    double scalar;
} ls__reals;

typedef struct ls__integers {
    int64_t a;
    int64_t b;
} ls__integers;

typedef struct ls__formula {
    double (*of_reals)(ls__reals x);
    int64_t (*of_integers)(ls__integers x); /* or NULL; a double cannot hold every int64 */
} ls__formula;

void ls__apply_formula(const ls__map_args *args, ls__formula formula);

/* These define name_kernel. They are macros because C has no anonymous functions. */
#define REAL_KERNEL(name, of_reals)                                                                \
    static double name##_reals(ls__reals x) {                                                      \
        return (of_reals);                                                                         \
    }                                                                                              \
    static void name##_kernel(const ls__map_args *args) {                                          \
        ls__apply_formula(args, (ls__formula){name##_reals, NULL});                                \
    }

#define EXACT_KERNEL(name, of_reals, of_integers)                                                  \
    static double name##_reals(ls__reals x) {                                                      \
        return (of_reals);                                                                         \
    }                                                                                              \
    static int64_t name##_integers(ls__integers x) {                                               \
        return (of_integers);                                                                      \
    }                                                                                              \
    static void name##_kernel(const ls__map_args *args) {                                          \
        ls__apply_formula(args, (ls__formula){name##_reals, name##_integers});                     \
    }

#endif
