/* Anomaly mode: finding the op that first made a NaN or an infinity.
 *
 * An op that is made of others may pass through such values on its way to a sound result. So each
 * of those is only noted, and the op that the caller called is judged by what it returns. */
#ifndef LS_AUTOGRAD_ANOMALY_H
#define LS_AUTOGRAD_ANOMALY_H

#include "autograd/node.h"

extern atomic_bool ls__anomaly_mode;

static inline bool ls__seeks_anomalies(void) {
    return atomic_load_explicit(&ls__anomaly_mode, memory_order_relaxed);
}

/* These bracket the engine's own use of ops, where it is nodes that are judged. */
void ls__anomaly_suspend(void);
void ls__anomaly_resume(void);

/* The rest is for when that is true. Any of the tensors may be NULL. */

/* These bracket an op. `name` lasts until the end. */
void ls__anomaly_op_begin(const char *name);
void ls__anomaly_op_end(int result_count, ls_tensor *const *results);

/* Notes what a kernel has just computed. */
void ls__anomaly_note(const ls__node_type *type, int result_count, ls_tensor *const *results,
                      int input_count, ls_tensor *const *inputs);

/* Where a node is being recorded, as the end of a sentence about it. The caller frees it. */
char *ls__anomaly_origin(const char *name);

/* These fail if a gradient that goes into a node, or one that its derivative made, is not finite.
 */
void ls__anomaly_check_arrivals(const ls__node *node, ls_tensor *const *output_grads);
void ls__anomaly_check_results(const ls__node *node, ls_tensor *const *input_grads);

/* The same for what a leaf has summed over several passes. */
void ls__anomaly_check_stored(ls_tensor *grad);

#endif
