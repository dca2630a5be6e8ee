#include "support/op_cases.h"

static ls_tensor *reshape(ls_tensor *const *x) {
    return ls_reshape(x[0], LS_SHAPE(5, -1, 2));
}

static ls_tensor *reshape_transposed(ls_tensor *const *x) {
    return ls_reshape(ls_transpose(x[0], 0, 1), LS_SHAPE(-1));
}

static ls_tensor *transpose(ls_tensor *const *x) {
    return ls_transpose(x[0], 0, -1);
}

static ls_tensor *permute(ls_tensor *const *x) {
    return ls_permute(x[0], LS_SHAPE(2, 0, 1));
}

static ls_tensor *expand(ls_tensor *const *x) {
    return ls_expand(x[0], LS_SHAPE(2, 3, 4, 5));
}

static ls_tensor *narrow(ls_tensor *const *x) {
    return ls_narrow(x[0], 1, 2, 3);
}

static ls_tensor *chunk(ls_tensor *const *x) {
    ls_tensor *parts[3];
    ls_chunk(x[0], 1, 3, parts);
    return ls_mul(parts[0], parts[2]);
}

static ls_tensor *contiguous(ls_tensor *const *x) {
    return ls_contiguous(ls_transpose(x[0], 0, 1));
}

static ls_tensor *cast(ls_tensor *const *x) {
    return ls_cast(x[0], LS_FLOAT64);
}

static ls_tensor *flatten_case(ls_tensor *const *x) {
    return ls_squeeze(ls_unsqueeze(ls_flatten(x[0], 1, 2), 1), 1);
}

static ls_tensor *select_case(ls_tensor *const *x) {
    return ls_select(x[0], 1, -2);
}

static ls_tensor *slice_case(ls_tensor *const *x) {
    return ls_slice(x[0], 1, -8, INT64_MAX, 3);
}

static ls_tensor *split_case(ls_tensor *const *x) {
    ls_tensor *parts[3];
    ls_split(x[0], -1, 3, (int64_t[]){1, 0, 4}, parts);
    return ls_mul(parts[0], parts[2]);
}

static ls_tensor *cat_case(ls_tensor *const *x) {
    return ls_cat(3, x, 1);
}

static ls_tensor *stack_case(ls_tensor *const *x) {
    return ls_stack(2, x, -1);
}

static ls_tensor *repeat_case(ls_tensor *const *x) {
    return ls_repeat(x[0], LS_SHAPE(2, 1, 3));
}

static ls_tensor *repeat_interleave_case(ls_tensor *const *x) {
    return ls_repeat_interleave(x[0], 3, 0);
}

static ls_tensor *pad_case(ls_tensor *const *x) {
    return ls_pad(x[0], 0, 1, 2, 7);
}

static ls_tensor *flip_case(ls_tensor *const *x) {
    return ls_flip(x[0], 0);
}

static ls_tensor *roll_case(ls_tensor *const *x) {
    return ls_roll(x[0], -7, 1);
}

static ls_tensor *triangles_case(ls_tensor *const *x) {
    return ls_triu(ls_tril(x[0], 1), -1);
}

static ls_tensor *indices(ls_shape shape) {
    static const int32_t values[] = {2, 0, 2, 1, 2, 2};
    return ls_tensor_of(LS_INT32, shape, values);
}

static ls_tensor *gather_case(ls_tensor *const *x) {
    return ls_gather(x[0], 0, indices(LS_SHAPE(3, 2)));
}

static ls_tensor *scatter_case(ls_tensor *const *x) {
    return ls_scatter(x[0], 1, indices(LS_SHAPE(2, 3)), x[1]);
}

static ls_tensor *scatter_add_case(ls_tensor *const *x) {
    return ls_scatter_add(x[0], 1, indices(LS_SHAPE(2, 3)), x[1]);
}

static ls_tensor *index_select_case(ls_tensor *const *x) {
    return ls_index_select(x[0], 1, indices(LS_SHAPE(6)));
}

static ls_tensor *index_add_case(ls_tensor *const *x) {
    return ls_index_add(x[0], 0, indices(LS_SHAPE(4)), x[1]);
}

static ls_tensor *index_case(ls_tensor *const *x) {
    return ls_index(x[0], 2,
                    (ls_tensor *[]){indices(LS_SHAPE(2, 1)), ls_neg(indices(LS_SHAPE(3)))});
}

static ls_tensor *masked_select_case(ls_tensor *const *x) {
    return ls_masked_select(x[0], ls_gt(x[0], ls_scalar_like(x[0], 0)));
}

static ls_tensor *one_hot_case(ls_tensor *const *x) {
    return ls_mul(x[0], ls_cast(ls_one_hot(indices(LS_SHAPE(3)), 5), ls_tensor_dtype(x[0])));
}

const op_case shapes_cases[] = {
    {"reshape", reshape, 1, {{3, {3, 4, 5}}}},
    {"reshape, by a copy", reshape_transposed, 1, {{2, {3, 7}}}},
    {"transpose", transpose, 1, {{3, {2, 3, 5}}}},
    {"permute", permute, 1, {{3, {2, 3, 5}}}},
    {"expand", expand, 1, {{3, {3, 1, 5}}}},
    {"narrow", narrow, 1, {{3, {3, 7, 2}}}},
    {"chunk, with an unused part", chunk, 1, {{3, {2, 9, 3}}}},
    {"clone", NULL, 1, {{2, {3, 11}}}, .unary = ls_clone},
    {"contiguous", contiguous, 1, {{2, {3, 11}}}},
    {"cast", cast, 1, {{2, {3, 11}}}},
    {"flatten", flatten_case, 1, {{3, {2, 3, 5}}}},
    {"select", select_case, 1, {{3, {2, 3, 5}}}},
    {"slice", slice_case, 1, {{3, {2, 9, 3}}}},
    {"split", split_case, 1, {{2, {3, 5}}}},
    {"cat", cat_case, 3, {{3, {2, 3, 5}}, {3, {2, 0, 5}}, {3, {2, 1, 5}}}},
    {"stack", stack_case, 2, {{2, {3, 5}}, {2, {3, 5}}}},
    {"repeat", repeat_case, 1, {{2, {3, 5}}}},
    {"repeat_interleave", repeat_interleave_case, 1, {{2, {3, 5}}}},
    {"pad", pad_case, 1, {{2, {3, 5}}}},
    {"flip", flip_case, 1, {{2, {3, 19}}}},
    {"roll", roll_case, 1, {{2, {3, 5}}}},
    {"triangles", triangles_case, 1, {{3, {2, 5, 7}}}},
    {"gather", gather_case, 1, {{2, {3, 5}}}},
    {"scatter", scatter_case, 2, {{2, {3, 5}}, {2, {2, 4}}}},
    {"scatter_add", scatter_add_case, 2, {{2, {3, 5}}, {2, {2, 4}}}},
    {"index_select", index_select_case, 1, {{3, {2, 3, 19}}}},
    {"index_select, large", index_select_case, 1, {{3, {5, 3, 2311}}}},
    {"index_add", index_add_case, 2, {{2, {3, 19}}, {2, {4, 19}}}},
    {"index", index_case, 1, {{3, {3, 3, 5}}}},
    {"masked_select", masked_select_case, 1, {{2, {3, 7}}}},
    {"one_hot", one_hot_case, 1, {{2, {3, 5}}}},
    {NULL},
};
