/* Reading the options that convolutions and pools share. */
#ifndef LS_OPS_SWEEP_H
#define LS_OPS_SWEEP_H

#include "ops/common.h"

/* An option's values for the height and the width, from one number or two of at least `least`. */
bool ls__read_pair(const char *op, const char *name, ls_shape given, int64_t least,
                   int64_t pair[2]);

/* Fills in the stride, padding and dilation along both axes. */
bool ls__read_sweeps(const char *op, ls_shape stride, ls_shape padding, ls_shape dilation,
                     ls__sweep sweeps[2]);

/* How far a window reaches, from its first tap to its last. */
int64_t ls__window_reach(const ls__sweep *sweep);

/* Fills in `out` from the rest. False, with an error, if not even one window fits. */
bool ls__count_windows(const char *op, ls__sweep sweeps[2], bool ceil_mode);

#endif
