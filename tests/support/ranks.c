#include "support/ranks.h"

#include <signal.h>
#include <spawn.h>
#include <unistd.h>

#include "support/process.h"

enum { MOST_RANKS = 8, MOST_TESTS = 64 };

static void set_number(const char *name, long value) {
    char text[32];
    snprintf(text, sizeof text, "%ld", value);
    setenv(name, text, 1);
}

static void start_and_judge_ranks(void **state) {
    static int jobs;
    const rank_test *test = *state;
    pid_t pids[MOST_RANKS] = {0};
    set_number("WORLD_SIZE", test->ranks);
    set_number("LOCAL_WORLD_SIZE", test->ranks);
    set_number("LOCKSTEP_JOB", (long)getpid() * 1000 + jobs++);
    set_number("LOCKSTEP_TIMEOUT", 120);
    for (int rank = 0; rank < test->ranks; rank++) {
        char *argv[] = {"rank", (char *)test->name, NULL};
        set_number("RANK", rank);
        assert_int_equal(posix_spawn(&pids[rank], "/proc/self/exe", NULL, NULL, argv, environ), 0);
    }
    int statuses[MOST_RANKS] = {0};
    for (int rank = 0; rank < test->ranks; rank++) {
        statuses[rank] = wait_for_child(pids[rank]);
    }
    for (int rank = 0; rank < test->ranks; rank++) {
        assert_int_equal(statuses[rank], rank > 0 && rank == test->victim ? 128 + SIGKILL : 0);
    }
}

static int be_rank(const rank_test *test) {
    /* Outside its runner, cmocka prints a failed assertion only if told to abort. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    ls_scope scope = ls_scope_begin();
    ls_group *world = ls_group_from_env(NULL);
    expect_ok();
    test->body(world);
    expect_ok();
    ls_scope_end(scope);
    ls_group_destroy(world);
    assert_int_equal(memory_stats().live_bytes, 0);
    return 0;
}

int run_rank_tests(int argc, char **argv, const rank_test *tests, size_t count) {
    struct CMUnitTest units[MOST_TESTS] = {{0}};
    assert_true(count <= MOST_TESTS);
    for (size_t i = 0; i < count; i++) {
        if (argc > 1 && strcmp(argv[1], tests[i].name) == 0) {
            return be_rank(&tests[i]);
        }
        units[i] = (struct CMUnitTest){tests[i].name, start_and_judge_ranks, enter_test, leave_test,
                                       (void *)&tests[i]};
    }
    assert_int_equal(argc, 1);
    return _cmocka_run_group_tests("ranks", units, count, NULL, NULL);
}
