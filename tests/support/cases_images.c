#include "support/op_cases.h"

static ls_tensor *conv2d_case(ls_tensor *const *x) {
    return ls_conv2d(x[0], x[1], x[2], LS_OPTS(ls_conv_opts, .padding = LS_SHAPE(1)));
}

static ls_tensor *conv2d_strided(ls_tensor *const *x) {
    return ls_conv2d(x[0], x[1], x[2],
                     LS_OPTS(ls_conv_opts, .stride = LS_SHAPE(2, 3), .padding = LS_SHAPE(3, 1),
                             .dilation = LS_SHAPE(1, 2), .groups = 2));
}

static ls_tensor *conv1d_case(ls_tensor *const *x) {
    return ls_conv1d(x[0], x[1], x[2], LS_OPTS(ls_conv_opts, .padding = LS_SHAPE(2)));
}

static ls_tensor *conv_transpose2d_case(ls_tensor *const *x) {
    return ls_conv_transpose2d(x[0], x[1], x[2],
                               LS_OPTS(ls_conv_opts, .stride = LS_SHAPE(2), .padding = LS_SHAPE(1),
                                       .output_padding = LS_SHAPE(1, 0), .groups = 2));
}

static ls_tensor *max_pool2d_case(ls_tensor *const *x) {
    return ls_max_pool2d(x[0], LS_SHAPE(2), NULL);
}

static ls_tensor *max_pool2d_overlapping(ls_tensor *const *x) {
    return ls_max_pool2d(x[0], LS_SHAPE(3, 2),
                         LS_OPTS(ls_pool_opts, .stride = LS_SHAPE(2), .padding = LS_SHAPE(1),
                                 .dilation = LS_SHAPE(1, 2), .ceil_mode = true));
}

static ls_tensor *avg_pool2d_case(ls_tensor *const *x) {
    return ls_avg_pool2d(
        x[0], LS_SHAPE(3),
        LS_OPTS(ls_pool_opts, .stride = LS_SHAPE(2), .padding = LS_SHAPE(1), .ceil_mode = true));
}

static ls_tensor *avg_pool2d_of_inside(ls_tensor *const *x) {
    return ls_avg_pool2d(x[0], LS_SHAPE(2, 3),
                         LS_OPTS(ls_pool_opts, .padding = LS_SHAPE(1), .count_include_pad = false));
}

static ls_tensor *adaptive_avg_pool2d_case(ls_tensor *const *x) {
    return ls_adaptive_avg_pool2d(x[0], LS_SHAPE(3, 9));
}

const op_case images_cases[] = {
    {"conv2d", conv2d_case, 3, {{4, {2, 2, 5, 7}}, {4, {3, 2, 3, 3}}, {1, {3}}}},
    {"conv2d, of one pixel", conv2d_case, 2, {{4, {1, 2, 1, 1}}, {4, {3, 2, 3, 3}}}},
    {"conv2d, in several bands",
     conv2d_case,
     3,
     {{4, {2, 37, 19, 23}}, {4, {2, 37, 3, 3}}, {1, {2}}}},
    {"conv2d, empty", conv2d_case, 3, {{4, {0, 2, 5, 7}}, {4, {3, 2, 3, 3}}, {1, {3}}}},
    {"conv2d, with every option",
     conv2d_strided,
     3,
     {{4, {2, 4, 5, 7}}, {4, {6, 2, 2, 3}}, {1, {6}}}},
    {"conv1d", conv1d_case, 3, {{3, {2, 3, 11}}, {3, {2, 3, 4}}, {1, {2}}}},
    {"conv_transpose2d",
     conv_transpose2d_case,
     3,
     {{4, {2, 4, 3, 3}}, {4, {4, 1, 3, 2}}, {1, {2}}}},
    {"max_pool2d", max_pool2d_case, 1, {{3, {19, 4, 5}}}, DISTINCT},
    {"max_pool2d, large", max_pool2d_case, 1, {{4, {5, 21, 27, 25}}}, DISTINCT},
    {"max_pool2d, with every option", max_pool2d_overlapping, 1, {{3, {3, 6, 7}}}, DISTINCT},
    {"avg_pool2d", avg_pool2d_case, 1, {{3, {19, 4, 5}}}},
    {"avg_pool2d, large", avg_pool2d_case, 1, {{4, {5, 21, 27, 25}}}},
    {"avg_pool2d, empty", avg_pool2d_case, 1, {{3, {0, 4, 5}}}},
    {"avg_pool2d, without padding in the count", avg_pool2d_of_inside, 1, {{3, {3, 5, 7}}}},
    {"adaptive_avg_pool2d", adaptive_avg_pool2d_case, 1, {{3, {3, 5, 7}}}},
    {NULL},
};
