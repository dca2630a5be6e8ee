#include <math.h>

#include "ops/op.h"
#include "tensor/random.h"

enum { SAVED_Q, SAVED_K, SAVED_V, SAVED_OUT, SAVED_LOG_SUMS, SAVED_COUNT };

/* What backward needs besides tensors. */
typedef struct settings {
    double scale;
    bool causal;
    ls__mask mask;
} settings;

/* The kernel takes any strides but the last. */
static ls_tensor *with_contiguous_rows(ls_tensor *x) {
    return x->layout.strides[3] == 1 ? x : ls__packed(x);
}

static ls__heads heads_of(const ls_tensor *x) {
    const int64_t *strides = x->layout.strides;
    return (ls__heads){ls__data(x), strides[0], strides[1], strides[2]};
}

/* A [B, H, T, D] tensor stored as [B, T, H, D], which is how the layers around attention see it. */
static ls_tensor *empty_heads_like(const ls_tensor *like) {
    ls_shape shape = ls_tensor_shape(like);
    ls_shape stored = LS_SHAPE(shape.dims[0], shape.dims[2], shape.dims[1], shape.dims[3]);
    return ls_transpose(ls__empty_beside(like, ls_tensor_dtype(like), stored), 1, 2);
}

static ls__attention_args describe(ls_tensor *const saved[SAVED_COUNT], const settings *how) {
    const int64_t *dims = saved[SAVED_Q]->layout.shape.dims;
    return (ls__attention_args){
        .dtype = saved[SAVED_Q]->dtype,
        .batch = dims[0],
        .heads = dims[1],
        .queries = dims[2],
        .keys = saved[SAVED_K]->layout.shape.dims[2],
        .width = dims[3],
        .scale = how->scale,
        .causal = how->causal,
        .mask = how->mask,
        .q = heads_of(saved[SAVED_Q]),
        .k = heads_of(saved[SAVED_K]),
        .v = heads_of(saved[SAVED_V]),
        .out = heads_of(saved[SAVED_OUT]),
        .log_sums = ls__data(saved[SAVED_LOG_SUMS]),
    };
}

static void attention_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_tensor *saved[SAVED_COUNT];
    ls__saved_tensors(node, saved);
    const ls_tensor *grad = with_contiguous_rows(grads[0]);
    input_grads[0] = empty_heads_like(saved[SAVED_Q]);
    input_grads[1] = empty_heads_like(saved[SAVED_K]);
    input_grads[2] = empty_heads_like(saved[SAVED_V]);
    if (ls_ok()) {
        ls__attention_args args = describe(saved, node->state);
        args.out_grad = heads_of(grad);
        args.q_grad = heads_of(input_grads[0]);
        args.k_grad = heads_of(input_grads[1]);
        args.v_grad = heads_of(input_grads[2]);
        ls__kernels_for(grad)->attention_backward(&args);
    }
}

static bool check_shapes(const ls_shape *q, const ls_shape *k, const ls_shape *v) {
    ls_shape expected = *q;
    expected.dims[2] = k->dims[2];
    if (q->ndim != 4 || !ls__shape_equal(k, &expected) || !ls__shape_equal(v, &expected) ||
        k->dims[2] == 0 || k->dims[3] == 0) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "attention: needs q [B, H, Tq, D] with k and v [B, H, Tk, D], where Tk and D "
                     "are not 0, but got %s, %s and %s",
                     ls__shape_phrase(q).text, ls__shape_phrase(k).text, ls__shape_phrase(v).text);
    }
    return ls_ok();
}

ls_tensor *ls_attention(ls_tensor *q, ls_tensor *k, ls_tensor *v, const ls_attention_opts *given) {
    static const ls__node_type type = {"attention", attention_backward, .saved_count = SAVED_COUNT,
                                       .state_size = sizeof(settings)};
    ls_attention_opts opts = LS_DEFAULTS(ls_attention_opts);
    if (!ls__check_floats(type.name, 3, (ls__inputs){{q, k, v}}) ||
        !ls__options_read(type.name, &opts, given) ||
        !ls__option_below(type.name, "dropout", opts.dropout, 0, 1) ||
        !ls__option_in_range(type.name, "scale", opts.scale, 0, INFINITY) ||
        !check_shapes(&q->layout.shape, &k->layout.shape, &v->layout.shape)) {
        return NULL;
    }
    const int64_t *dims = q->layout.shape.dims;
    settings how = {opts.scale > 0 ? opts.scale : 1 / sqrt((double)dims[3]), opts.causal,
                    .mask = {.scale = 1}};
    if (opts.dropout > 0) {
        ls_shape weights = LS_SHAPE(dims[0], dims[1], dims[2], k->layout.shape.dims[2]);
        how.mask = ls__next_mask(opts.dropout, &weights);
    }
    ls_scope scope = ls_scope_begin();
    ls_tensor *saved[SAVED_COUNT];
    saved[SAVED_Q] = with_contiguous_rows(q);
    saved[SAVED_K] = with_contiguous_rows(k);
    saved[SAVED_V] = with_contiguous_rows(v);
    saved[SAVED_LOG_SUMS] =
        ls__empty_beside(q, ls__dtype_wide(q->dtype), LS_SHAPE(ls__row_count(q), 2));
    saved[SAVED_OUT] = empty_heads_like(q);
    if (saved[SAVED_OUT] != NULL) {
        ls__attention_args args = describe(saved, &how);
        ls__kernels_for(q)->attention(&args);
    }
    ls__node *node = ls__record(&type, saved[SAVED_OUT], (ls__inputs){{q, k, v}});
    if (node != NULL) {
        *(settings *)node->state = how;
        ls__save_all(node, saved);
    }
    return ls_scope_end_keeping(scope, saved[SAVED_OUT]);
}
