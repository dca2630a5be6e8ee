#include "ops/op.h"

static ls__embedding_args describe(const ls_tensor *ids, const ls_tensor *table,
                                   const ls_tensor *rows) {
    return (ls__embedding_args){table->dtype,  ls_tensor_numel(ids), ls__row_width(table),
                                ls__data(ids), ls__data(table),      ls__data(rows)};
}

static void embedding_backward(ls__node *node, ls_tensor *const *grads, ls_tensor **input_grads) {
    /* An id may come many times, so 16-bit gradients are summed in float32. */
    ls_dtype wide = ls__dtype_wide(grads[0]->dtype);
    const ls_tensor *ids = ls__saved_tensor(node, 0);
    const ls_tensor *rows = ls__packed_as(grads[0], wide);
    ls_tensor *table_grad = ls__fill(ls__empty_beside(rows, wide, ls__input_shape(node, 0)), 0);
    if (table_grad != NULL) {
        ls__embedding_args args = describe(ids, table_grad, rows);
        ls__kernels_for(rows)->embedding_backward(&args);
    }
    input_grads[0] = table_grad;
}

ls_tensor *ls_embedding(ls_tensor *ids, ls_tensor *table) {
    static const ls__node_type type = {"embedding", embedding_backward, .saved_count = 1};
    if (!ls__require(type.name, "ids", ids) || !ls__require(type.name, "the table", table) ||
        !ls__check_floats(type.name, 1, (ls__inputs){{table}})) {
        return NULL;
    }
    ls_shape shape = ids->layout.shape;
    if (table->layout.shape.ndim != 2 || table->layout.shape.dims[0] == 0 ||
        shape.ndim == LS_MAX_DIMS) {
        ls_error_set(LS_ERR_ARGUMENT, "embedding: cannot look up %s in a table of %s",
                     ls__shape_phrase(&shape).text, ls__shape_phrase(&table->layout.shape).text);
        return NULL;
    }
    shape.dims[shape.ndim++] = ls__row_width(table);
    ls_scope scope = ls_scope_begin();
    const ls_tensor *checked =
        ls__checked_ids(type.name, "id", ids, table->layout.shape.dims[0], 0, NULL);
    const ls_tensor *packed = ls__packed(table);
    ls_tensor *out = ls__empty_beside(table, table->dtype, shape);
    if (out != NULL) {
        ls__embedding_args args = describe(checked, packed, out);
        ls__kernels_for(table)->embedding(&args);
    }
    ls__save(ls__record(&type, out, (ls__inputs){{table}}), 0, checked);
    return ls_scope_end_keeping(scope, out);
}
