#include "optim/clip.h"

#include <lockstep/optim.h>

#include <math.h>

#include "base/options.h"
#include "tensor/compute.h"
#include "tensor/dict.h"
#include "tensor/sparse.h"

double ls__norm_of(const ls_dict *tensors) {
    if (ls_dict_count(tensors) == 0) {
        return ls_ok() ? 0 : NAN;
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *total =
        ls__fill(ls__empty_beside(ls_dict_tensor(tensors, 0), LS_FLOAT64, LS_SCALAR), 0);
    for (size_t i = 0; i < ls_dict_count(tensors) && ls_ok(); i++) {
        const ls_tensor *x = ls_dict_tensor(tensors, i);
        ls__kernels_for(x)->sum_squares(
            &(ls__sum_squares_args){x->dtype, ls_tensor_numel(x), ls__data(x), ls__data(total)});
    }
    double norm = sqrt(ls_item(total));
    ls_scope_end(scope);
    return norm;
}

/* A sparse gradient holds each row once, so those rows have its norm. */
static ls_dict *gradients_of(ls_module *module) {
    const ls_dict *parameters = ls_module_parameters(module);
    ls_dict *grads = ls_dict_new();
    for (size_t i = 0; i < ls_dict_count(parameters); i++) {
        ls_tensor *grad = ls_tensor_grad(ls_dict_tensor(parameters, i));
        if (grad != NULL) {
            ls__dict_append(grads, ls_dict_name(parameters, i), ls__stored_elements(grad));
        }
    }
    return grads;
}

double ls_clip_grad_norm(ls_module *module, double max_norm) {
    if (!ls__require("clip_grad_norm", "the module", module) ||
        !ls__option_in_range("clip_grad_norm", "max_norm", max_norm == INFINITY ? 0 : max_norm, 0,
                             INFINITY)) {
        return NAN;
    }
    ls_scope scope = ls_scope_begin();
    const ls_dict *grads = gradients_of(module);
    double norm = ls__norm_of(grads);
    double factor = max_norm / (norm + 1e-6);
    for (size_t i = 0; isfinite(norm) && factor < 1 && i < ls_dict_count(grads); i++) {
        ls_tensor *grad = ls_dict_tensor(grads, i);
        ls__map(ls__kernels_for(grad)->scale, grad, grad, NULL, factor);
        ls__mark_written(grad);
    }
    ls_scope_end(scope);
    return norm;
}
