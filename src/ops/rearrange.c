/* Copies in another order, composed of views, cat and indexing. */
#include <math.h>

#include "ops/common.h"

/* Cuts the dimensions in two at `cut`, and repeats what is behind the cut, which lengthens `dim`.
 */
static ls_tensor *repeat_behind(ls_tensor *x, int cut, int64_t count, int dim) {
    ls_shape shape = ls_tensor_shape(x);
    int64_t outer = ls__size_between(&shape, 0, cut);
    int64_t inner = ls__size_between(&shape, cut, shape.ndim);
    ls_tensor *copies = ls_clone(
        ls_expand(ls_reshape(x, LS_SHAPE(outer, 1, inner)), LS_SHAPE(outer, count, inner)));
    if (copies == NULL) {
        return NULL;
    }
    shape.dims[dim] = (int64_t)fmin((double)shape.dims[dim] * (double)count, 0x1p62);
    return ls_reshape(copies, shape);
}

static bool check_count(const char *name, int64_t count) {
    return ls__option_in_range(name, "a count", (double)count, 0, (double)LS__MAX_ELEMENTS);
}

ls_tensor *ls_repeat(ls_tensor *x, ls_shape counts) {
    if (!ls__check_one("repeat", x) ||
        !ls__option_in_range("repeat", "the number of counts", counts.ndim, x->layout.shape.ndim,
                             LS_MAX_DIMS)) {
        return NULL;
    }
    ls__op op = ls__op_begin("repeat");
    ls_tensor *out = x;
    for (int d = x->layout.shape.ndim; d < counts.ndim; d++) {
        out = ls_unsqueeze(out, 0);
    }
    bool is_copy = false;
    for (int d = counts.ndim - 1; d >= 0 && ls_ok(); d--) {
        if (counts.dims[d] != 1 && check_count("repeat", counts.dims[d])) {
            out = repeat_behind(out, d, counts.dims[d], d);
            is_copy = true;
        }
    }
    return ls__op_end(op, is_copy ? out : ls_clone(out));
}

ls_tensor *ls_repeat_interleave(ls_tensor *x, int64_t count, int dim) {
    if (!ls__check_dim("repeat_interleave", x, &dim) || !check_count("repeat_interleave", count)) {
        return NULL;
    }
    ls__op op = ls__op_begin("repeat_interleave");
    return ls__op_end(op, repeat_behind(x, dim + 1, count, dim));
}

ls_tensor *ls_flip(ls_tensor *x, int dim) {
    if (!ls__check_dim("flip", x, &dim)) {
        return NULL;
    }
    ls__op op = ls__op_begin("flip");
    int64_t size = x->layout.shape.dims[dim];
    ls_tensor *reversed = ls_add_scalar(ls_neg(ls__positions(x, size)), (double)(size - 1));
    return ls__op_end(op, ls_index_select(x, dim, reversed));
}

ls_tensor *ls_roll(ls_tensor *x, int64_t shift, int dim) {
    if (!ls__check_dim("roll", x, &dim)) {
        return NULL;
    }
    ls__op op = ls__op_begin("roll");
    int64_t size = x->layout.shape.dims[dim];
    int64_t wrapped = size == 0 ? 0 : (shift % size + size) % size;
    ls_tensor *parts[2];
    ls_split(x, dim, 2, (int64_t[]){size - wrapped, wrapped}, parts);
    return ls__op_end(op, ls_cat(2, (ls_tensor *[]){parts[1], parts[0]}, dim));
}

static ls_tensor *triangle(const char *name, ls_tensor *x, int64_t diagonal,
                           ls_tensor *(*is_kept)(ls_tensor *column, ls_tensor *edge)) {
    int row_dim = -2;
    if (!ls__check_dim(name, x, &row_dim)) {
        return NULL;
    }
    ls__op op = ls__op_begin(name);
    int64_t rows = x->layout.shape.dims[row_dim];
    int64_t columns = ls__row_width(x);
    double shift = (double)ls__min(ls__max(diagonal, -rows), columns);
    ls_tensor *edges = ls_unsqueeze(ls_add_scalar(ls__positions(x, rows), shift), 1);
    return ls__op_end(op, ls__only_where(is_kept(ls__positions(x, columns), edges), x));
}

ls_tensor *ls_tril(ls_tensor *x, int64_t diagonal) {
    return triangle("tril", x, diagonal, ls_le);
}

ls_tensor *ls_triu(ls_tensor *x, int64_t diagonal) {
    return triangle("triu", x, diagonal, ls_ge);
}
