/* Fits a small net to y = a * b.   Run it with: lockstep run -n 2 build/examples/regression */
#include <lockstep/lockstep.h>

int main(void) {
    ls_group *world = ls_group_from_env(NULL); /* one process if there is no launcher */
    ls_module *layers[] = {ls_nn_linear(2, 64, NULL), ls_nn_relu(), ls_nn_linear(64, 1, NULL)};
    ls_module *net = ls_ddp(ls_nn_sequential(3, layers), world, NULL);
    ls_optim *optim = ls_adamw(net, LS_OPTS(ls_adamw_opts, .lr = 0.01));
    ls_random_seed(1 + (uint64_t)ls_group_rank(world)); /* each rank draws its own samples */

    for (int step = 1; step <= 500 && ls_ok(); step++) {
        ls_scope scope = ls_scope_begin(); /* owns the step's tensors */
        ls_tensor *x = ls_uniform(LS_FLOAT32, LS_SHAPE(32, 2), -1, 1);
        ls_tensor *y = ls_mul(ls_narrow(x, 1, 0, 1), ls_narrow(x, 1, 1, 1));
        ls_tensor *loss = ls_mse_loss(ls_forward(net, x), y, NULL);
        ls_backward(loss, LS_OPTS(ls_backward_opts, .count = 32)); /* averages over the ranks */
        ls_optim_step(optim);
        ls_optim_zero_grad(optim);
        if (step % 100 == 0 && ls_group_rank(world) == 0) {
            printf("step %d: loss %.5f\n", step, ls_item(loss));
        }
        ls_scope_end(scope);
    }
    ls_group_destroy(world);
    return ls_error_report(stderr); /* after an error, calls do nothing, so one check is enough */
}
