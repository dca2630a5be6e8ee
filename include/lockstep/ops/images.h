/* Convolutions and pools. A size, stride, padding or dilation is LS_SHAPE(height, width), or one
 * number for both, and is at most 16384. */
#ifndef LOCKSTEP_OPS_IMAGES_H
#define LOCKSTEP_OPS_IMAGES_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

typedef struct ls_conv_opts {
    size_t size;
    ls_shape stride;
    ls_shape padding; /* of zeros, on both sides */
    ls_shape dilation;
    int64_t groups;
    ls_shape output_padding; /* only when transposed: extra rows and columns at the far side */
} ls_conv_opts;
#define ls_conv_opts_defaults                                                                      \
    .stride = {1, {1}}, .padding = {1, {0}}, .dilation = {1, {1}}, .groups = 1,                    \
    .output_padding = {1, {0}}

/* Slides weight [out, in / groups, KH, KW] over x [N, in, H, W], and adds bias [out] or NULL. */
ls_tensor *ls_conv2d(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, const ls_conv_opts *opts);

/* The same for x [N, in, L] and weight [out, in / groups, K]. Each option is one number. */
ls_tensor *ls_conv1d(ls_tensor *x, ls_tensor *weight, ls_tensor *bias, const ls_conv_opts *opts);

/* The transpose of ls_conv2d, for x [N, in, H, W] and weight [in, out / groups, KH, KW]. */
ls_tensor *ls_conv_transpose2d(ls_tensor *x, ls_tensor *weight, ls_tensor *bias,
                               const ls_conv_opts *opts);

typedef struct ls_pool_opts {
    size_t size;
    ls_shape stride;        /* none means the window's size */
    ls_shape padding;       /* at most half the window */
    ls_shape dilation;      /* only for the maximum */
    bool ceil_mode;         /* keep a last window that hangs over the edge */
    bool count_include_pad; /* an average counts padding as zeros */
} ls_pool_opts;
#define ls_pool_opts_defaults                                                                      \
    .stride = {0, {0}}, .padding = {1, {0}}, .dilation = {1, {1}}, .ceil_mode = false,             \
    .count_include_pad = true

/* The maximum or the mean of each window of x [..., H, W], where H W is from 1 to 2^31 - 1. Of
 * equal maxima, the first gets the gradient. */
ls_tensor *ls_max_pool2d(ls_tensor *x, ls_shape window, const ls_pool_opts *opts);
ls_tensor *ls_avg_pool2d(ls_tensor *x, ls_shape window, const ls_pool_opts *opts);

/* The means of windows that are chosen to give `output_size`. LS_SHAPE(1) is each plane's mean. */
ls_tensor *ls_adaptive_avg_pool2d(ls_tensor *x, ls_shape output_size);

LS_END_DECLS

#endif
