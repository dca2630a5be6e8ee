/* `lockstep bench`. */
#include <jansson.h>

#include "support/jobs.h"

static void each_collective_gets_a_line_for_each_size_and_kind_of_buffer(void **state) {
    (void)state;
    static const char *const names[] = {"allreduce", "reducescatter", "allgather", "broadcast"};
    for (size_t i = 0; i < COUNT(names); i++) {
        command_result result =
            run_command("$lockstep bench %s -n 2 --bytes 8,4K --json", names[i]);
        expect_status(&result, 0);
        assert_int_equal(occurrences(result.out, "\n"), 4);
        json_t *last = json_loads(strrchr(result.out, '{'), 0, NULL);
        int bytes = 0;
        double microseconds = 0;
        const char *buffers = NULL;
        assert_int_equal(json_unpack(last, "{s:i, s:F, s:s!}", "bytes", &bytes, "us", &microseconds,
                                     "buffers", &buffers),
                         0);
        assert_int_equal(bytes, 4096);
        assert_true(microseconds > 0);
        assert_string_equal(buffers, "shared");
        json_decref(last);
    }
}

static void wrong_usage_gets_one_line(void **state) {
    (void)state;
    expect_refusal(run_command("$lockstep bench -n 2"), 2, "needs one collective");
    expect_refusal(run_command("$lockstep bench all_reduce"), 2, "did you mean allreduce?");
    expect_refusal(run_command("$lockstep bench allreduce --bytes 8,,4"), 2, "multiples of 4");
    expect_refusal(run_command("$lockstep bench allreduce --bytes 7"), 2, "multiples of 4");
    expect_refusal(run_command("$lockstep bench allreduce --buffers gpu"), 2,
                   "private, shared or both");
    expect_refusal(
        run_command("$lockstep bench allreduce -n 2 --bytes 1024G --buffers shared --json"), 1,
        "is free");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_collective_gets_a_line_for_each_size_and_kind_of_buffer),
        TEST(wrong_usage_gets_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
