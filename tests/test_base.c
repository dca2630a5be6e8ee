#include <pthread.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/dtype.h"
#include "base/philox.h"
#include "base/vec.h"
#include "support/files.h"

static void first_error_is_kept_and_stops_later_calls(void **state) {
    (void)state;
    ls_tensor *x = VALUES(1, 2);
    ls_error_set(LS_ERR_STATE, "first %d", 1);
    assert_int_equal(ls_error_set(LS_ERR_MEMORY, "second"), LS_ERR_STATE);
    assert_null(ls_add(x, x));
    assert_null(ls_relu(ls_forward(ls_nn_linear(2, 2, NULL), x)));
    assert_string_equal(ls_error_message(), "first 1");
    ls_error_clear();
    expect_values(ls_add(x, x), 2, 4);
}

static void *fail_on_own_thread(void *started_clean) {
    *(bool *)started_clean = ls_ok();
    ls_error_set(LS_ERR_MEMORY, "the other thread's");
    return NULL;
}

static void errors_belong_to_their_thread(void **state) {
    (void)state;
    ls_error_set(LS_ERR_STATE, "ours");
    bool started_clean = false;
    pthread_t thread;
    pthread_create(&thread, NULL, fail_on_own_thread, &started_clean);
    pthread_join(thread, NULL);
    assert_true(started_clean);
    expect_error(LS_ERR_STATE, "ours");
}

static void report_prints_the_error_and_gives_an_exit_status(void **state) {
    (void)state;
    FILE *stream = fopen("report", "w");
    assert_int_equal(ls_error_report(stream), 0);
    ls_error_set(LS_ERR_STATE, "broken");
    assert_int_equal(ls_error_report(stream), 1);
    fclose(stream);
    expect_error(LS_ERR_STATE, "broken");
    assert_true(file_holds("report", "lockstep: broken\n"));
}

static void options_of_an_older_program_get_defaults_for_new_fields(void **state) {
    (void)state;
    ls_cosine_opts older = {.size = offsetof(ls_cosine_opts, warmup), .min_lr = 0.5, .warmup = 99};
    expect_near(ls_cosine_lr(0, 10, 1, &older), 1, 0);
    expect_near(ls_cosine_lr(10, 10, 1, &older), 0.5, 0);
}

static void options_of_an_impossible_size_are_refused(void **state) {
    (void)state;
    ls_cosine_lr(0, 10, 1, &(ls_cosine_opts){.min_lr = 0.5});
    expect_error(LS_ERR_ARGUMENT, "LS_OPTS");
    ls_cosine_lr(0, 10, 1, &(ls_cosine_opts){.size = sizeof(ls_cosine_opts) + 8});
    expect_error(LS_ERR_UNSUPPORTED, "newer release");
}

static uint16_t rounded_to(ls_dtype dtype, double value) {
    uint16_t bits = 0;
    ls__store(&bits, dtype, 0, value);
    return bits;
}

/* Every finite value comes back as it was, and the point halfway to the next goes to the even one.
 */
static void check_rounding(ls_dtype dtype, uint16_t infinity) {
    for (uint16_t bits = 0; bits < infinity; bits++) {
        uint16_t next = (uint16_t)(bits + 1);
        double value = ls__load(&bits, dtype, 0);
        assert_int_equal(rounded_to(dtype, value), bits);
        assert_int_equal(rounded_to(dtype, -value), bits | 0x8000);
        if (next < infinity) {
            double gap = ls__load(&next, dtype, 0) - value;
            assert_int_equal(rounded_to(dtype, value + 0.49 * gap), bits);
            assert_int_equal(rounded_to(dtype, value + 0.5 * gap), bits % 2 == 0 ? bits : next);
            assert_int_equal(rounded_to(dtype, value + 0.51 * gap), next);
        }
    }
    assert_int_equal(rounded_to(dtype, INFINITY), infinity);
    uint16_t nan = rounded_to(dtype, NAN);
    assert_true(isnan(ls__load(&nan, dtype, 0)));
}

static void sixteen_bit_floats_round_to_nearest_even(void **state) {
    (void)state;
    check_rounding(LS_FLOAT16, 0x7c00);
    check_rounding(LS_BFLOAT16, 0x7f80);
    assert_int_equal(rounded_to(LS_FLOAT16, 1), 0x3c00);
    assert_int_equal(rounded_to(LS_FLOAT16, 0x1p-24), 1);
    assert_int_equal(rounded_to(LS_FLOAT16, 65519), 0x7bff);
    assert_int_equal(rounded_to(LS_FLOAT16, 65520), 0x7c00);
    assert_int_equal(rounded_to(LS_BFLOAT16, 1), 0x3f80);
}

/* The known answers that the Random123 library publishes. */
static void philox_gives_the_published_words(void **state) {
    (void)state;
    uint32_t words[4];
    ls__philox((ls__random_key){0}, 0, words);
    assert_memory_equal(words, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}), 16);
    ls__philox((ls__random_key){UINT64_MAX, UINT32_MAX, UINT32_MAX}, UINT64_MAX, words);
    assert_memory_equal(words, ((uint32_t[]){0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}), 16);
}

static void vector_exp_is_close_over_its_whole_range(void **state) {
    (void)state;
    for (int i = -8700; i <= 8800; i++) {
        float x = (float)i / 100;
        expect_near(vec_exp(vec_of(x))[0] / exp((double)x), 1, 2.4e-7);
    }
    expect_near(vec_exp(vec_of(-INFINITY))[0], 0, 0);
    expect_near(vec_exp(vec_of(1000))[0], INFINITY, 0);
    expect_near(vec_exp(vec_of(NAN))[0], NAN, 0);
}

static void make_folders(const char *const *paths, size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(mkdir(paths[i], 0777), 0);
    }
}

static void cgroup_limits_are_the_tightest_of_all_ancestors(void **state) {
    (void)state;
    static const char *const folders[] = {"proc",
                                          "proc/self",
                                          "sys",
                                          "sys/fs",
                                          "sys/fs/cgroup",
                                          "sys/fs/cgroup/a",
                                          "sys/fs/cgroup/a/b",
                                          "sys/fs/cgroup/cpu,cpuacct",
                                          "sys/fs/cgroup/memory"};
    make_folders(folders, COUNT(folders));
    expect_near(ls__cgroup_limits(".").cores, INFINITY, 0);

    write_text("proc/self/cgroup", "0::/a/b\n");
    write_text("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    write_text("sys/fs/cgroup/a/cpu.max", "250000 100000\n");
    write_text("sys/fs/cgroup/a/b/memory.max", "4096\n");
    write_text("sys/fs/cgroup/a/memory.max", "max\n");
    expect_near(ls__cgroup_limits(".").cores, 2.5, 0);
    expect_near(ls__cgroup_limits(".").memory, 4096, 0);

    /* Version 1 in a container, where the process's own path is mounted as the root. */
    write_text("proc/self/cgroup", "4:cpu,cpuacct:/docker/x\n3:memory:/docker/x\n");
    write_text("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    write_text("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_text("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n");
    expect_near(ls__cgroup_limits(".").cores, 3, 0);
    expect_near(ls__cgroup_limits(".").memory, 8192, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(first_error_is_kept_and_stops_later_calls),
        TEST(errors_belong_to_their_thread),
        TEST(report_prints_the_error_and_gives_an_exit_status),
        TEST(options_of_an_older_program_get_defaults_for_new_fields),
        TEST(options_of_an_impossible_size_are_refused),
        TEST(sixteen_bit_floats_round_to_nearest_even),
        TEST(philox_gives_the_published_words),
        TEST(vector_exp_is_close_over_its_whole_range),
        TEST(cgroup_limits_are_the_tightest_of_all_ancestors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
