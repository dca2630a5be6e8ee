/* Defines an op with its own loops and its own derivative: the Snake activation, x + sin(x)^2. */
#include <lockstep/lockstep.h>

#include <math.h>

static void snake_forward(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    ls_tensor *x = ls_contiguous(ls_cast(inputs[0], LS_FLOAT32));
    outputs[0] = ls_empty(LS_FLOAT32, ls_tensor_shape(x));
    const float *in = ls_tensor_data(x);
    float *out = ls_tensor_data(outputs[0]);
    for (int64_t i = 0; out != NULL && i < ls_tensor_numel(x); i++) { /* NULL after an error */
        out[i] = in[i] + sinf(in[i]) * sinf(in[i]);
    }
    ls_op_save(op, x); /* freed as soon as backward has used it */
}

static void snake_backward(ls_op *op, ls_tensor *const *output_grads, ls_tensor **input_grads) {
    ls_tensor *x = ls_contiguous(ls_op_saved(op, 0));
    ls_tensor *slopes = ls_empty(LS_FLOAT32, ls_tensor_shape(x));
    const float *in = ls_tensor_data(x);
    float *out = ls_tensor_data(slopes);
    for (int64_t i = 0; out != NULL && i < ls_tensor_numel(x); i++) {
        out[i] = 1 + sinf(2 * in[i]);
    }
    input_grads[0] = ls_mul(output_grads[0], slopes); /* loops and ops mix freely */
}

static ls_tensor *snake(ls_tensor *x) {
    ls_tensor *y = NULL;
    ls_custom_op(
        LS_OPTS(ls_op_def, .name = "snake", .forward = snake_forward, .backward = snake_backward),
        1, &x, 1, &y);
    return y;
}

int main(void) {
    for (int i = -2; i <= 2; i++) {
        ls_scope scope = ls_scope_begin();
        ls_tensor *x = ls_set_requires_grad(ls_full(LS_FLOAT32, LS_SCALAR, i / 2.0), true);
        ls_tensor *y = snake(snake(x));
        ls_backward(y, NULL);
        printf("x = %4.1f   y = %6.3f   dy/dx = %6.3f\n", ls_item(x), ls_item(y),
               ls_item(ls_tensor_grad(x)));
        ls_scope_end(scope);
    }
    return ls_error_report(stderr);
}
