#include "tensor/random.h"

#include <math.h>

#include "tensor/tensor.h"

static _Thread_local ls__random_state state;

ls__random_state *ls__random(void) {
    return &state;
}

void ls_random_seed(uint64_t seed) {
    state = (ls__random_state){.next_key = {.seed = seed}};
}

void ls_random_begin_step(int64_t step, int64_t first) {
    state.next_key.step = (uint32_t)step + 1;
    state.next_key.site = 0;
    state.first_sample = (uint64_t)first;
}

/* A loop that never begins a step runs out of sites, and carries into the step. */
static ls__random_key take_key(void) {
    ls__random_key key = state.next_key;
    if (++state.next_key.site == LS__SITE_OF_SAMPLING) {
        state.next_key.site = 0;
        state.next_key.step++;
    }
    return key;
}

ls__mask ls__next_mask(double probability, const ls_shape *shape) {
    uint64_t per_sample = 1;
    for (int d = 1; d < shape->ndim; d++) {
        per_sample *= (uint64_t)shape->dims[d];
    }
    return (ls__mask){
        .key = take_key(),
        .first = state.first_sample * per_sample,
        .threshold = (uint32_t)(probability * 0x1p32),
        .scale = 1 / (1 - probability),
    };
}

static ls_tensor *draw(bool is_normal, ls_dtype dtype, ls_shape shape, double offset,
                       double scale) {
    const char *op = is_normal ? "normal" : "uniform";
    if (!ls__dtype_is_float(dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: needs a floating type, not %s", op,
                     ls_dtype_name(dtype));
    } else if (!isfinite(offset) || !isfinite(scale) || scale < 0) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: needs finite numbers, with %s", op,
                     is_normal ? "std at least 0" : "low at most high");
    }
    ls_tensor *out = ls__empty(op, ls_cpu(), dtype, shape);
    if (out != NULL) {
        ls__random_args args = {dtype, ls_tensor_numel(out), take_key(), offset,
                                scale, ls__data(out)};
        const ls__kernels *kernels = ls__kernels_for(out);
        (is_normal ? kernels->normal : kernels->uniform)(&args);
    }
    return out;
}

ls_tensor *ls_uniform(ls_dtype dtype, ls_shape shape, double low, double high) {
    return draw(false, dtype, shape, low, high - low);
}

ls_tensor *ls_normal(ls_dtype dtype, ls_shape shape, double mean, double std) {
    return draw(true, dtype, shape, mean, std);
}
