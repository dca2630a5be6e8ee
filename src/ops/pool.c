#include <inttypes.h>

#include "ops/indexing.h"
#include "ops/sweep.h"

typedef struct pooling {
    ls_shape image;
    ls__sweep sweeps[2];
    bool counts_padding;
    bool is_transposed; /* spreads a result over the image, which is an average's derivative */
} pooling;

static ls_shape result_shape(const pooling *p) {
    ls_shape shape = p->image;
    shape.dims[shape.ndim - 2] = p->sweeps[0].out;
    shape.dims[shape.ndim - 1] = p->sweeps[1].out;
    return shape;
}

static ls__pool_args describe(const pooling *p, const ls_tensor *image, const ls_tensor *result) {
    return (ls__pool_args){
        .dtype = image->dtype,
        .planes = ls__size_between(&p->image, 0, p->image.ndim - 2),
        .y = p->sweeps[0],
        .x = p->sweeps[1],
        .counts_padding = p->counts_padding,
        .image = ls__data(image),
        .result = ls__data(result),
    };
}

static bool read_image(const char *name, ls_tensor *x, pooling *p) {
    if (!ls__check_floats(name, 1, (ls__inputs){{x}})) {
        return false;
    }
    p->image = x->layout.shape;
    int ndim = p->image.ndim;
    int64_t plane = ndim < 2 ? 0 : ls__size_between(&p->image, ndim - 2, ndim);
    if (plane < 1 || plane > INT32_MAX) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: needs [..., H, W] with H W from 1 to 2^31 - 1, not %s",
                     name, ls__tensor_phrase(x).text);
        return false;
    }
    p->sweeps[0].in = p->image.dims[ndim - 2];
    p->sweeps[1].in = p->image.dims[ndim - 1];
    return true;
}

/* Only a dilation can carry a window right over the image, and only from the near padding. */
static bool check_windows(const char *name, const ls__sweep *sweep) {
    if (2 * sweep->padding > sweep->size) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: a padding of %" PRId64 " is more than half a window of %" PRId64, name,
                     sweep->padding, sweep->size);
    }
    for (int64_t i = 0; i < sweep->out && ls__tap_position(sweep, i, 0) < 0; i++) {
        if (ls__window_at(sweep, i).count < 1) {
            ls_error_set(LS_ERR_ARGUMENT,
                         "%s: with a dilation of %" PRId64 ", a window has nothing but padding",
                         name, sweep->dilation);
        }
    }
    return ls_ok();
}

static bool read_pooling(const char *name, ls_tensor *x, ls_shape window, const ls_pool_opts *given,
                         pooling *p) {
    ls_pool_opts opts = LS_DEFAULTS(ls_pool_opts);
    int64_t sizes[2];
    if (!ls__options_read(name, &opts, given) ||
        !ls__read_pair(name, "the window", window, 1, sizes) ||
        !ls__read_sweeps(name, opts.stride.ndim == 0 ? window : opts.stride, opts.padding,
                         opts.dilation, p->sweeps) ||
        !read_image(name, x, p)) {
        return false;
    }
    p->counts_padding = opts.count_include_pad;
    p->sweeps[0].size = sizes[0];
    p->sweeps[1].size = sizes[1];
    return ls__count_windows(name, p->sweeps, opts.ceil_mode) &&
           check_windows(name, &p->sweeps[0]) && check_windows(name, &p->sweeps[1]);
}

/* ---- The maximum: a gather from each plane, once the positions are known ---- */

static void max_pool_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    ls_shape image = ls__input_shape(node, 0);
    ls_shape planes = image;
    planes.ndim--;
    planes.dims[planes.ndim - 1] *= image.dims[planes.ndim];
    ls_tensor *positions = ls_flatten(ls__saved_tensor(node, 0), -2, -1);
    ls_tensor *sums =
        ls__scatter_add(NULL, planes, planes.ndim - 1, positions, ls_flatten(grads[0], -2, -1));
    input_grads[0] = ls_reshape(sums, image);
}

ls_tensor *ls_max_pool2d(ls_tensor *x, ls_shape window, const ls_pool_opts *opts) {
    static const ls__node_type type = {"max_pool2d", max_pool_backward, .saved_count = 1};
    pooling p = {0};
    if (!read_pooling(type.name, x, window, opts, &p)) {
        return NULL;
    }
    ls__op op = ls__op_begin(type.name);
    const ls_tensor *image = ls__packed(x);
    const ls_tensor *positions = ls__empty_beside(x, LS_INT64, result_shape(&p));
    ls_tensor *out = ls__empty_beside(x, x->dtype, result_shape(&p));
    if (out != NULL) {
        ls__pool_args args = describe(&p, image, out);
        args.positions = ls__data(positions);
        ls__kernels_for(x)->max_pool(&args);
    }
    ls__save(ls__record(&type, out, (ls__inputs){{x}}), 0, positions);
    return ls__op_end(op, out);
}

/* ---- The average: a linear map, whose derivative is its transpose ---- */

static void average_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads);

static ls_tensor *average(ls_tensor *x, const pooling *p) {
    static const ls__node_type type = {"avg_pool2d", average_backward, .state_size = sizeof *p};
    ls__op op = ls__op_begin(type.name);
    const ls_tensor *packed = ls__packed(x);
    ls_tensor *out = ls__empty_beside(x, x->dtype, p->is_transposed ? p->image : result_shape(p));
    if (out != NULL && p->is_transposed) {
        ls__pool_args args = describe(p, out, packed);
        ls__kernels_for(x)->average_pool_backward(&args);
    } else if (out != NULL) {
        ls__pool_args args = describe(p, packed, out);
        ls__kernels_for(x)->average_pool(&args);
    }
    ls__node *node = ls__record(&type, out, (ls__inputs){{x}});
    if (node != NULL) {
        *(pooling *)node->state = *p;
    }
    return ls__op_end(op, out);
}

static void average_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    pooling transposed = *(const pooling *)node->state;
    transposed.is_transposed = !transposed.is_transposed;
    input_grads[0] = average(grads[0], &transposed);
}

ls_tensor *ls_avg_pool2d(ls_tensor *x, ls_shape window, const ls_pool_opts *opts) {
    pooling p = {0};
    if (!read_pooling("avg_pool2d", x, window, opts, &p)) {
        return NULL;
    }
    if (p.sweeps[0].dilation != 1 || p.sweeps[1].dilation != 1) {
        ls_error_set(LS_ERR_ARGUMENT, "avg_pool2d: an average takes no dilation");
        return NULL;
    }
    return average(x, &p);
}

ls_tensor *ls_adaptive_avg_pool2d(ls_tensor *x, ls_shape output_size) {
    const char *name = "adaptive_avg_pool2d";
    pooling p = {.sweeps = {{.dilation = 1}, {.dilation = 1}}};
    int64_t sizes[2];
    if (!read_image(name, x, &p) ||
        !ls__read_pair(name, "the output size", output_size, 1, sizes)) {
        return NULL;
    }
    p.sweeps[0].out = sizes[0];
    p.sweeps[1].out = sizes[1];
    return average(x, &p);
}
