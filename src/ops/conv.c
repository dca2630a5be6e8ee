/* A convolution relates three tensors: an image, a weight and a result. Any one of them can be
 * written from the other two, and those three ops are each other's derivatives. So one node serves
 * for the convolution, its transpose, and their gradients of every order. */
#include <inttypes.h>

#include "ops/sweep.h"

enum { IMAGE, WEIGHT, RESULT, OPERANDS, BIAS = OPERANDS };

typedef struct geometry {
    int written;
    int64_t batch;
    int64_t groups;
    int64_t inputs; /* channels of one group of the image */
    int64_t outputs;
    ls__sweep sweeps[2];
} geometry;

static ls_shape written_shape(const geometry *g) {
    const ls__sweep *y = &g->sweeps[0];
    const ls__sweep *x = &g->sweeps[1];
    switch (g->written) {
    case IMAGE:
        return LS_SHAPE(g->batch, g->groups * g->inputs, y->in, x->in);
    case WEIGHT:
        return LS_SHAPE(g->groups * g->outputs, g->inputs, y->size, x->size);
    default:
        return LS_SHAPE(g->batch, g->groups * g->outputs, y->out, x->out);
    }
}

static void run_kernel(const geometry *g, ls_tensor *const packed[OPERANDS],
                       const ls_tensor *bias) {
    ls__conv_args args = {
        .dtype = packed[IMAGE]->dtype,
        .batch = g->batch,
        .groups = g->groups,
        .inputs = g->inputs,
        .outputs = g->outputs,
        .y = g->sweeps[0],
        .x = g->sweeps[1],
        .image = ls__data(packed[IMAGE]),
        .weight = ls__data(packed[WEIGHT]),
        .result = ls__data(packed[RESULT]),
        .bias = bias == NULL ? NULL : ls__data(bias),
    };
    const ls__kernels *kernels = ls__kernels_for(packed[IMAGE]);
    if (g->written == IMAGE) {
        kernels->conv_image(&args);
    } else if (g->written == WEIGHT) {
        kernels->conv_weight(&args);
    } else {
        kernels->conv_result(&args);
    }
}

static void conv_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads);

/* `given` holds the operands and the bias, with NULL for the one that is written. */
static ls_tensor *convolve(const geometry *g, ls__inputs given) {
    static const ls__node_type type = {"convolution", conv_backward, .saved_count = OPERANDS,
                                       .state_size = sizeof *g};
    int a = (g->written + 1) % OPERANDS;
    int b = (g->written + 2) % OPERANDS;
    ls__op op = ls__op_begin(type.name);
    ls_tensor *packed[OPERANDS];
    packed[a] = ls__packed(given.tensors[a]);
    packed[b] = ls__packed(given.tensors[b]);
    const ls_tensor *bias = ls__packed(given.tensors[BIAS]);
    ls_tensor *out = ls__empty_beside(packed[a], ls_tensor_dtype(packed[a]), written_shape(g));
    packed[g->written] = out;
    if (out != NULL) {
        run_kernel(g, packed, bias);
    }
    ls__node *node = ls__record(&type, out, given);
    if (node != NULL) {
        *(geometry *)node->state = *g;
        ls__save(node, a, ls__needs_grad(node, b) ? given.tensors[a] : NULL);
        ls__save(node, b, ls__needs_grad(node, a) ? given.tensors[b] : NULL);
    }
    return ls__op_end(op, out);
}

static void conv_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    const geometry *forward = node->state;
    ls_tensor *grad = ls_contiguous(grads[0]);
    geometry g = *forward;
    for (g.written = 0; g.written < OPERANDS; g.written++) {
        if (ls__needs_grad(node, g.written)) {
            int third = IMAGE + WEIGHT + RESULT - g.written - forward->written;
            ls__inputs given = {{NULL}};
            given.tensors[forward->written] = grad;
            given.tensors[third] = ls__saved_tensor(node, third);
            input_grads[g.written] = convolve(&g, given);
        }
    }
    if (ls__needs_grad(node, BIAS)) {
        input_grads[BIAS] = ls_sum(grad, LS_OPTS(ls_dims_opts, .dims = LS_SHAPE(0, 2, 3)));
    }
}

static bool check_operands(const char *name, const ls_tensor *x, const ls_tensor *weight,
                           int64_t groups, bool is_transposed) {
    const ls_shape *image = &x->layout.shape;
    const ls_shape *kernel = &weight->layout.shape;
    bool fits = image->ndim == 4 && kernel->ndim == 4 && ls_tensor_numel(weight) > 0 &&
                image->dims[2] > 0 && image->dims[3] > 0 && groups > 0 &&
                kernel->dims[0] % groups == 0 &&
                image->dims[1] == (is_transposed ? kernel->dims[0] : kernel->dims[1] * groups);
    if (!fits) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: needs an input [N, in, H, W] and a weight %s, with only N of size 0, but "
                     "got %s and %s for %" PRId64 " groups",
                     name,
                     is_transposed ? "[in, out / groups, KH, KW]" : "[out, in / groups, KH, KW]",
                     ls__shape_phrase(image).text, ls__shape_phrase(kernel).text, groups);
    }
    return fits;
}

/* Fills in all but the height and width of what is written. `extra` gets the output padding. */
static bool read_geometry(const char *name, ls__inputs inputs, const ls_conv_opts *given,
                          geometry *g, int64_t extra[2]) {
    ls_conv_opts opts = LS_DEFAULTS(ls_conv_opts);
    const ls_tensor *x = inputs.tensors[0];
    const ls_tensor *weight = inputs.tensors[1];
    bool is_transposed = g->written == IMAGE;
    if (!ls__check_floats(name, 2, inputs) || !ls__options_read(name, &opts, given) ||
        !ls__read_sweeps(name, opts.stride, opts.padding, opts.dilation, g->sweeps) ||
        !ls__read_pair(name, "output_padding", opts.output_padding, 0, extra) ||
        !check_operands(name, x, weight, opts.groups, is_transposed)) {
        return false;
    }
    const int64_t *kernel = weight->layout.shape.dims;
    g->batch = x->layout.shape.dims[0];
    g->groups = opts.groups;
    g->inputs = kernel[1];
    g->outputs = kernel[0] / opts.groups;
    for (int axis = 0; axis < 2; axis++) {
        ls__sweep *sweep = &g->sweeps[axis];
        sweep->size = kernel[2 + axis];
        *(is_transposed ? &sweep->out : &sweep->in) = x->layout.shape.dims[2 + axis];
        int64_t most = is_transposed ? ls__max(sweep->stride, sweep->dilation) - 1 : 0;
        ls__option_in_range(name, "output_padding", (double)extra[axis], 0, (double)most);
    }
    int64_t channels = g->groups * (is_transposed ? g->inputs : g->outputs);
    return ls__check_vector(name, "the bias", inputs.tensors[2], channels);
}

static ls_tensor *slide(const char *name, ls_tensor *x, ls_tensor *weight, ls_tensor *bias,
                        const ls_conv_opts *opts) {
    geometry g = {RESULT};
    int64_t extra[2];
    if (!read_geometry(name, (ls__inputs){{x, weight, bias}}, opts, &g, extra) ||
        !ls__count_windows(name, g.sweeps, false)) {
        return NULL;
    }
    return convolve(&g, (ls__inputs){{[IMAGE] = x, [WEIGHT] = weight, [BIAS] = bias}});
}

ls_tensor *ls_conv2d(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, const ls_conv_opts *opts) {
    return slide("conv2d", x, weight, bias, opts);
}

ls_tensor *ls_conv1d(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, const ls_conv_opts *given) {
    ls_conv_opts opts = LS_DEFAULTS(ls_conv_opts);
    if (!ls__check_floats("conv1d", 2, (ls__inputs){{x, weight, bias}}) ||
        !ls__options_read("conv1d", &opts, given)) {
        return NULL;
    }
    if (x->layout.shape.ndim != 3 || weight->layout.shape.ndim != 3 || opts.stride.ndim != 1 ||
        opts.padding.ndim != 1 || opts.dilation.ndim != 1) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "conv1d: needs an input [N, in, L], a weight [out, in / groups, K] and one "
                     "number for each option, but got %s and %s",
                     ls__shape_phrase(&x->layout.shape).text,
                     ls__shape_phrase(&weight->layout.shape).text);
        return NULL;
    }
    /* On an image of one row, only the padding needs to spare the height. */
    opts.padding = LS_SHAPE(0, opts.padding.dims[0]);
    ls__op op = ls__op_begin("conv1d");
    ls_tensor *out = slide("conv1d", ls_unsqueeze(x, 2), ls_unsqueeze(weight, 2), bias, &opts);
    return ls__op_end(op, ls_squeeze(out, 2));
}

ls_tensor *ls_conv_transpose2d(ls_tensor *x, ls_tensor *weight, ls_tensor *bias,
                               const ls_conv_opts *opts) {
    const char *name = "conv_transpose2d";
    geometry g = {IMAGE};
    int64_t extra[2];
    if (!read_geometry(name, (ls__inputs){{x, weight, bias}}, opts, &g, extra)) {
        return NULL;
    }
    for (int axis = 0; axis < 2; axis++) {
        ls__sweep *s = &g.sweeps[axis];
        s->in = (s->out - 1) * s->stride - 2 * s->padding + ls__window_reach(s) + extra[axis];
        if (s->in < 1) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: a padding of %" PRId64 " leaves no output for %s",
                         name, s->padding, ls__tensor_phrase(x).text);
            return NULL;
        }
    }
    ls__op op = ls__op_begin(name);
    ls_tensor *out = convolve(&g, (ls__inputs){{[WEIGHT] = weight, [RESULT] = x}});
    return ls__op_end(op, bias == NULL ? out : ls_add(out, ls__by_channel(bias, 4)));
}
