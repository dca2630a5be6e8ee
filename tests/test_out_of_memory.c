/* Each allocation fails in turn. Tensors that leak are found here, and any other memory by the leak
 * check of AddressSanitizer. */
#include "base/alloc.h"
#include "support/events.h"

enum { VOCAB = 11, WIDTH = 8, CONTEXT = 4 };

/* Runs `work` with its first allocation failing, then its second, and so on until it gets through.
 * Each try starts from `prepare`. Returns how many failed. */
static int64_t fail_each_allocation(void *(*prepare)(void), void (*work)(void *prepared),
                                    void (*check_after_failure)(void *prepared)) {
    int64_t live_before = memory_stats().live_bytes;
    for (int64_t turn = 1;; turn++) {
        ls_scope scope = ls_scope_begin();
        ls_random_seed(0);
        void *prepared = prepare();
        expect_ok();
        atomic_store(&ls__allocations_until_failure, turn);
        work(prepared);
        bool has_failed = atomic_exchange(&ls__allocations_until_failure, 0) == 0;
        if (has_failed) {
            expect_error(LS_ERR_MEMORY, "out of memory");
            assert_true(ls_is_grad_enabled());
            assert_int_equal(ls_pass_id(), 0);
            check_after_failure(prepared);
        }
        expect_ok();
        ls_scope_end(scope);
        assert_int_equal(memory_stats().live_bytes, live_before);
        if (!has_failed) {
            print_message("%ld allocations failed in turn\n", (long)turn - 1);
            return turn - 1;
        }
    }
}

/* ---- A training step ---- */

typedef struct trainer {
    ls_module *model;
    ls_optim *optim;
    ls_tensor *ids;
} trainer;

static ls_tensor *weights_of(ls_module *model) {
    const ls_dict *parameters = ls_module_parameters(model);
    ls_tensor *all[64];
    assert_true(ls_dict_count(parameters) <= COUNT(all));
    for (size_t i = 0; i < ls_dict_count(parameters); i++) {
        all[i] = flattened(ls_detach(ls_dict_tensor(parameters, i)));
    }
    return ls_cat((int)ls_dict_count(parameters), all, 0);
}

static void *prepare_gpt(void) {
    static trainer made;
    made.model = ls_gpt2(LS_OPTS(ls_gpt2_opts, .vocab = VOCAB, .context = CONTEXT, .width = WIDTH,
                                 .heads = 2, .layers = 1, .dropout = 0.1));
    ls_module_set_recompute(ls_module_child(made.model, "transformer.h.0"), true);
    made.optim = ls_adamw(made.model, NULL);
    made.ids = ls_reshape(ls_arange(2 * CONTEXT), LS_SHAPE(2, CONTEXT));
    return &made;
}

static void train_step(void *prepared) {
    const trainer *run = prepared;
    ls_scope scope = ls_scope_begin();
    ls_random_begin_step(0, 0);
    ls_backward(ls_cross_entropy(ls_forward(run->model, run->ids), run->ids, NULL), NULL);
    ls_clip_grad_norm(run->model, 0.1);
    ls_optim_step(run->optim);
    ls_optim_zero_grad(run->optim);
    ls_scope_end(scope);
}

static ls_tensor *weights_after_one_step;

static void check_that_the_step_can_be_repeated(void *prepared) {
    train_step(prepared);
    expect_close(weights_of(((trainer *)prepared)->model), weights_after_one_step, 0);
}

static void training_step_fails_cleanly_and_can_be_repeated(void **state) {
    (void)state;
    ls_set_threads(1);
    trainer *run = prepare_gpt();
    train_step(run);
    weights_after_one_step = weights_of(run->model);
    assert_true(fail_each_allocation(prepare_gpt, train_step, check_that_the_step_can_be_repeated) >
                300);
}

/* A failure ends the groups for good, so each try has a new one. */
static void *prepare_wrapped_gpt(void) {
    trainer *made = prepare_gpt();
    ls_group *world = ls_group_from_env(NULL);
    made->model = ls_ddp(made->model, world, LS_OPTS(ls_ddp_opts, .bucket_bytes = 2048));
    ls_group_destroy(world);
    return made;
}

static void check_that_the_weights_are_untouched(void *prepared) {
    ls_tensor *weights = weights_of(((trainer *)prepared)->model);
    ls_random_seed(0);
    expect_close(weights, weights_of(((trainer *)prepare_gpt())->model), 0);
}

static void data_parallel_step_fails_cleanly(void **state) {
    (void)state;
    ls_set_threads(1);
    assert_true(fail_each_allocation(prepare_wrapped_gpt, train_step,
                                     check_that_the_weights_are_untouched) > 300);
}

/* ---- The rest of the engine ---- */

static void *prepare_table(void) {
    return leaf(ls_normal(LS_FLOAT32, LS_SHAPE(VOCAB, WIDTH), 0, 1));
}

static void square(ls_op *op, ls_tensor *const *inputs, ls_tensor **outputs) {
    outputs[0] = ls_mul(inputs[0], inputs[0]);
    outputs[1] = inputs[0];
    ls_op_save(op, inputs[0]);
}

static void square_backward(ls_op *op, ls_tensor *const *grads, ls_tensor **input_grads) {
    input_grads[0] = ls_add(ls_scale(ls_mul(grads[0], ls_op_saved(op, 0)), 2), grads[1]);
}

static void *pack(ls_tensor *tensor, void *user) {
    (void)user;
    return ls_retain(ls_clone(tensor));
}

static ls_tensor *unpack(void *packed, void *user) {
    (void)user;
    return packed;
}

static void release(void *packed, void *user) {
    (void)user;
    ls_release(packed);
}

static void ignore(void *user) {
    (void)user;
}

static void ignore_group(size_t count, ls_tensor *const *grads, void *user) {
    (void)count;
    (void)grads;
    ls_backward_defer(ignore, user);
}

static void run_nested(const ls_node_grads *grads, void *table) {
    (void)grads;
    bool was_recording = ls_set_grad_enabled(true);
    ls_tensor *rows = ls_embedding(ls_arange(2), table, LS_OPTS(ls_embedding_opts, .sparse = true));
    ls_backward(ls_sum(rows, NULL), NULL);
    ls_set_grad_enabled(was_recording);
}

static void write_and_square(ls_tensor *const *inputs, ls_tensor **outputs, void *state) {
    (void)state;
    ls_tensor *base = ls_clone(inputs[0]);
    ls_tensor *row = ls_narrow(base, 0, 0, 1);
    ls_mul_in_place(ls_narrow(base, 1, 2, 3), ls_narrow(inputs[0], 1, 0, 1));
    ls_tensor *both[2];
    ls_custom_op(LS_OPTS(ls_op_def, .name = "square", .forward = square,
                         .backward = square_backward, .higher_order = true),
                 1, &row, 2, both);
    outputs[0] = both[0];
}

static void use_everything(void *prepared) {
    ls_tensor *table = prepared;
    ls_scope scope = ls_scope_begin();
    ls_scope_pack_saved(LS_OPTS(ls_pack_hooks, .pack = pack, .unpack = unpack, .release = release));
    ls_tensor *rows = ls_embedding(ls_arange(3), table, LS_OPTS(ls_embedding_opts, .sparse = true));
    ls_tensor *y = NULL;
    ls_recompute(write_and_square, 1, &rows, 1, &y, NULL);
    ls_tensor_retain_grad(y);
    ls_scale_in_place(y, 2);
    ls_tensor_add_hook(y, times_ten, NULL);
    ls_tensors_add_hook(2, (ls_tensor *[]){y, rows}, LS_AFTER_ALL, ignore_group, NULL);
    ls_node_add_post_hook(y, run_nested, table);
    ls_tensor *loss = ls_add(ls_sum(y, NULL), ls_sum(derivative(y, rows), NULL));
    ls_backward(loss, LS_OPTS(ls_backward_opts, .retain_graph = true));
    ls_backward(
        loss, LS_OPTS(ls_backward_opts, .create_graph = true, .inputs = &table, .input_count = 1));
    ls_scope_end(scope);
}

static void every_feature_fails_cleanly(void **state) {
    (void)state;
    for (int seeks_anomalies = 0; seeks_anomalies <= 1; seeks_anomalies++) {
        ls_set_anomaly_mode(seeks_anomalies);
        assert_true(fail_each_allocation(prepare_table, use_everything, use_everything) > 300);
    }
    ls_set_anomaly_mode(false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(training_step_fails_cleanly_and_can_be_repeated),
        TEST(data_parallel_step_fails_cleanly),
        TEST(every_feature_fails_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
