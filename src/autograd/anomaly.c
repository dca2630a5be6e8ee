#include "autograd/anomaly.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/env.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"

atomic_bool ls__anomaly_mode;

__attribute__((constructor)) static void read_environment(void) {
    atomic_store(&ls__anomaly_mode, strcmp(ls__env_text("LOCKSTEP_ANOMALY", "0"), "0") != 0);
}

bool ls_set_anomaly_mode(bool enabled) {
    return atomic_exchange(&ls__anomaly_mode, enabled);
}

static const char *const words[] = {"nothing", "an infinity", "a NaN"};

static ls__finiteness worse(ls__finiteness a, ls__finiteness b) {
    return a > b ? a : b;
}

static ls__finiteness scan_on_host(ls_tensor *tensor) {
    int64_t count = ls_tensor_numel(tensor);
    double *values = ls__alloc((size_t)count, sizeof *values);
    ls__finiteness worst = LS__FINITE;
    if (values != NULL && ls_tensor_read(tensor, LS_FLOAT64, values, count) == LS_OK) {
        for (int64_t i = 0; i < count && worst != LS__HAS_NAN; i++) {
            if (!isfinite(values[i])) {
                worst = isnan(values[i]) ? LS__HAS_NAN : LS__HAS_INFINITY;
            }
        }
    }
    free(values);
    return worst;
}

/* A finite sum of squares clears a tensor, at the price of one number read back from its device. */
static ls__finiteness scan(ls_tensor *tensor) {
    if (tensor == NULL || !ls__dtype_is_float(tensor->dtype) || !ls_ok()) {
        return LS__FINITE;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *packed = ls__packed(ls__stored_elements(tensor));
    ls_tensor *total = ls__fill(ls__empty_beside(packed, LS_FLOAT64, LS_SCALAR), 0);
    ls__finiteness worst = LS__FINITE;
    if (total != NULL) {
        ls__kernels_for(packed)->sum_squares(&(ls__sum_squares_args){
            packed->dtype, ls_tensor_numel(packed), ls__data(packed), ls__data(total)});
        worst = isfinite(ls_item(total)) ? LS__FINITE : scan_on_host(packed);
    }
    ls_scope_end(scope);
    return worst;
}

static ls__finiteness scan_all(int count, ls_tensor *const *tensors) {
    ls__finiteness worst = LS__FINITE;
    for (int i = 0; i < count; i++) {
        worst = worse(worst, scan(tensors[i]));
    }
    return worst;
}

/* ---- Forward ---- */

void ls__anomaly_op_begin(const char *name) {
    ls__op_watch *watch = &ls__this_thread.watch;
    if (watch->depth == 0) {
        *watch = (ls__op_watch){.outermost = name};
    }
    watch->depth++;
}

void ls__anomaly_suspend(void) {
    ls__anomaly_op_begin("a backward pass");
}

void ls__anomaly_resume(void) {
    ls__this_thread.watch.depth--;
}

/* An infinity that an op was given may be a mask, so only a NaN is an error wherever it came from.
 */
void ls__anomaly_op_end(int result_count, ls_tensor *const *results) {
    ls__op_watch *watch = &ls__this_thread.watch;
    if (--watch->depth > 0 || watch->seen == LS__FINITE) {
        return;
    }
    ls__finiteness worst = scan_all(result_count, results);
    if (worst != LS__FINITE && watch->made >= worst) {
        bool is_itself = strncmp(watch->maker, watch->outermost, sizeof watch->maker - 1) == 0;
        ls_error_set(LS_ERR_NUMERIC, "%s: made %s%s%s", watch->outermost, words[worst],
                     is_itself ? "" : ", in ", is_itself ? "" : watch->maker);
    } else if (worst == LS__HAS_NAN) {
        ls_error_set(LS_ERR_NUMERIC,
                     "%s: was given a NaN that no op made; look at the data and the parameters",
                     watch->outermost);
    }
}

void ls__anomaly_note(const ls__node_type *type, int result_count, ls_tensor *const *results,
                      int input_count, ls_tensor *const *inputs) {
    ls__op_watch *watch = &ls__this_thread.watch;
    ls__anomaly_op_begin(type->name);
    ls__finiteness worst = scan_all(result_count, results);
    watch->seen = worse(watch->seen, worst);
    ls__finiteness excused = type->places_values ? LS__HAS_INFINITY : LS__FINITE;
    if (worst > worse(watch->made, excused) && worst > scan_all(input_count, inputs)) {
        watch->made = worst;
        snprintf(watch->maker, sizeof watch->maker, "%s", type->name);
    }
    ls__anomaly_op_end(result_count, results);
}

char *ls__anomaly_origin(const char *name) {
    const ls__context *context = &ls__this_thread;
    const char *whole = context->watch.depth > 0 ? context->watch.outermost : name;
    const char *place = context->modules.place;
    bool is_part = strcmp(whole, name) != 0;
    return ls__format("%s%s%s%s", is_part ? ", a part of " : "", is_part ? whole : "",
                      place != NULL ? ", which ran " : "", place != NULL ? place : "");
}

/* ---- Backward ---- */

void ls__anomaly_check_arrivals(const ls__node *node, ls_tensor *const *output_grads) {
    ls__finiteness worst = scan_all(node->output_count, output_grads);
    if (worst != LS__FINITE) {
        ls_error_set(LS_ERR_NUMERIC,
                     "backward: the gradient that reached %s holds %s, which the root's gradient, "
                     "a hook or a sum of gradients made",
                     node->type->name, words[worst]);
    }
}

void ls__anomaly_check_results(const ls__node *node, ls_tensor *const *input_grads) {
    for (int input = 0; input < node->input_count; input++) {
        ls__finiteness worst = scan(input_grads[input]);
        if (worst != LS__FINITE) {
            ls_error_set(LS_ERR_NUMERIC, "backward: %s made %s in the gradient of input %d",
                         node->type->name, words[worst], input);
        }
    }
}

void ls__anomaly_check_stored(ls_tensor *grad) {
    ls__finiteness worst = scan(grad);
    if (worst != LS__FINITE) {
        ls_error_set(LS_ERR_NUMERIC,
                     "backward: the stored gradient of a leaf of %s holds %s, from an earlier pass "
                     "or from the sum with this one",
                     ls__tensor_phrase(grad).text, words[worst]);
    }
}
