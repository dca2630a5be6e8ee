/* Profiles, and warnings. */
#include <jansson.h>
#include <time.h>
#include <unistd.h>

#include "base/span.h"
#include "support/files.h"
#include "support/process.h"

static json_t *load_profile(const char *path) {
    json_error_t error;
    json_t *events = json_load_file(path, 0, &error);
    if (!json_is_array(events)) {
        fail_msg("%s: %s", path, error.text);
    }
    return events;
}

static bool has_text(const json_t *event, const char *key, const char *text) {
    const char *value = json_string_value(json_object_get(event, key));
    return value != NULL && strcmp(value, text) == 0;
}

/* The last such span, or NULL. */
static const json_t *find_span(const json_t *events, const char *category, const char *name) {
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (has_text(event, "ph", "X") && has_text(event, "cat", category) &&
            has_text(event, "name", name)) {
            found = event;
        }
    }
    return found;
}

static double number(const json_t *event, const char *key) {
    assert_true(json_is_number(json_object_get(event, key)));
    return json_number_value(json_object_get(event, key));
}

/* A double holds these times to a quarter of a microsecond. */
static void expect_inside(const json_t *inner, const json_t *outer) {
    assert_true(number(inner, "ts") >= number(outer, "ts"));
    assert_true(number(inner, "ts") + number(inner, "dur") <=
                number(outer, "ts") + number(outer, "dur") + 1);
}

static void spans_nest_and_bear_the_time_of_day(void **state) {
    (void)state;
    ls_tensor *x = leaf(VALUES(1));
    time_t before = time(NULL);
    ls_profile_start("out");
    ls_backward(ls_forward(ls_nn_relu(), x), NULL);
    ls__span_end(ls__span_begin("test", "a \"name\\\n\xff"));
    ls_profile_stop();
    ls_scale(x, 2);
    json_t *events = load_profile("out/profile-0.json");
    expect_inside(find_span(events, "op", "relu"), find_span(events, "module", "relu"));
    expect_inside(find_span(events, "backward", "relu"), find_span(events, "pass", "backward"));
    assert_true(number(find_span(events, "op", "relu"), "ts") >= 1e6 * (double)before);
    assert_true(number(find_span(events, "op", "relu"), "ts") <= 1e6 * (double)(time(NULL) + 2));
    assert_non_null(find_span(events, "test", "a \"name\\??"));
    assert_null(find_span(events, "op", "scale"));
    json_decref(events);
}

static void variable_gives_each_rank_a_file(void **state) {
    (void)state;
    command_result result =
        run_command("LOCKSTEP_PROFILE=out $lockstep run -n 2 %s", REGRESSION_EXAMPLE);
    expect_status(&result, 0);
    for (int rank = 0; rank < 2; rank++) {
        char path[32];
        snprintf(path, sizeof path, "out/profile-%d.json", rank);
        json_t *events = load_profile(path);
        expect_near(number(find_span(events, "backward", "linear"), "pid"), rank, 0);
        json_decref(events);
    }
}

static void forked_child_leaves_the_profile_alone(void **state) {
    (void)state;
    ls_profile_start("out");
    ls_relu(VALUES(1));
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        ls_scale(VALUES(1), 2);
        _exit(ls_profile_stop() != LS_OK);
    }
    assert_int_equal(wait_for_child(child), 0);
    ls_profile_stop();
    json_t *events = load_profile("out/profile-0.json");
    assert_int_equal(json_array_size(events), 2);
    json_decref(events);
}

static void trouble_with_the_file_is_reported_and_stops_no_op(void **state) {
    (void)state;
    ls_profile_start("no/such/parent");
    expect_error(LS_ERR_SYSTEM, "cannot write to no/such/parent");
    assert_int_equal(symlink("/dev/full", "profile-0.json"), 0);
    ls_profile_start(".");
    ls_profile_start("other");
    expect_error(LS_ERR_STATE, "already being written");
    for (int i = 0; i < 2000; i++) {
        ls_relu(VALUES(1));
    }
    expect_ok();
    expect_contains(ls_warning(0), "ends early: No space left");
    ls_warnings_clear();
    ls_profile_stop();
    expect_error(LS_ERR_SYSTEM, "is incomplete: No space left");
}

static void thread_keeps_its_first_different_warnings(void **state) {
    (void)state;
    for (int i = 0; i < 40; i++) {
        ls_warn("number %d", i / 2);
    }
    assert_string_equal(ls_warning(1), "number 1");
    assert_string_equal(ls_warning(7), "number 7");
    assert_null(ls_warning(8));
    assert_null(ls_warning(-1));
    ls_warnings_clear();
    assert_null(ls_warning(0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(spans_nest_and_bear_the_time_of_day),
        TEST(variable_gives_each_rank_a_file),
        TEST(forked_child_leaves_the_profile_alone),
        TEST(trouble_with_the_file_is_reported_and_stops_no_op),
        TEST(thread_keeps_its_first_different_warnings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
