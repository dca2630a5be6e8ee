// The headers, shapes and option structs as C++ sees them. Exits with 0 if all is well.
#include <lockstep/lockstep.h>

int main() {
    ls_dims_opts opts = LS_DEFAULTS(ls_dims_opts);
    opts.dims = LS_SHAPE(0, 1);
    ls_tensor *total = ls_sum(ls_full(LS_FLOAT32, LS_SHAPE(2, 3), 1), &opts);
    ls_train_opts train = LS_DEFAULTS(ls_train_opts);
    bool is_right = ls_item(ls_reshape(total, LS_SCALAR)) == 6 && train.batch == 12;
    return ls_error_report(stderr) + !is_right;
}
