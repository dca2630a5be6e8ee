#include "support/ranks.h"

#include <signal.h>
#include <spawn.h>
#include <unistd.h>

#include "base/error.h"
#include "support/process.h"
#include "support/socket_transport.h"

enum { MOST_RANKS = 8, MOST_RUNS = 256 };

typedef struct transport {
    const char *name;
    ls_group *(*join)(int rank, int size);
} transport;

/* One test on one transport. */
typedef struct run {
    char name[160];
    const rank_test *test;
    const transport *transport;
} run;

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    return text == NULL ? 0 : (int)strtol(text, NULL, 10);
}

static ls_group *join_from_env(int rank, int size) {
    (void)rank;
    (void)size;
    return ls_group_from_env(NULL);
}

static ls_group *join_over_sockets(int rank, int size) {
    ls_transport sockets = socket_transport(getenv("LOCKSTEP_JOB"));
    return ls_group_from_transport(&sockets, rank, size, NULL);
}

static const transport transports[] = {
    {"shared memory", join_from_env},
    {"sockets", join_over_sockets},
};

static void set_number(const char *name, long value) {
    char text[32];
    snprintf(text, sizeof text, "%ld", value);
    setenv(name, text, 1);
}

/* A cross-built test has to be started through its emulator. */
static pid_t start_rank(const run *r) {
    char program[512] = "";
    assert_true(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    char *argv[] = {"sh", "-c", "exec $TEST_EMULATOR \"$0\" \"$1\"", program, (char *)r->name,
                    NULL};
    pid_t pid = 0;
    assert_int_equal(posix_spawnp(&pid, "sh", NULL, NULL, argv, environ), 0);
    return pid;
}

static void start_and_judge_ranks(void **state) {
    static int jobs;
    const run *r = *state;
    const rank_test *test = r->test;
    pid_t pids[MOST_RANKS] = {0};
    set_number("WORLD_SIZE", test->ranks);
    set_number("LOCAL_WORLD_SIZE", test->ranks);
    set_number("LOCKSTEP_JOB", (long)getpid() * 1000 + jobs++);
    set_number("LOCKSTEP_TIMEOUT", 120);
    for (int rank = 0; rank < test->ranks; rank++) {
        set_number("RANK", rank);
        pids[rank] = start_rank(r);
    }
    int statuses[MOST_RANKS] = {0};
    for (int rank = 0; rank < test->ranks; rank++) {
        statuses[rank] = wait_for_child(pids[rank]);
    }
    for (int rank = 0; rank < test->ranks; rank++) {
        assert_int_equal(statuses[rank], rank > 0 && rank == test->victim ? 128 + SIGKILL : 0);
    }
}

static int be_rank(const run *r) {
    /* Outside its runner, cmocka prints a failed assertion only if told to abort. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    ls_scope scope = ls_scope_begin();
    ls_group *world = r->transport->join(number_in("RANK"), r->test->ranks);
    expect_ok();
    r->test->body(world);
    expect_ok();
    ls_scope_end(scope);
    ls_group_destroy(world);
    assert_int_equal(memory_stats().live_bytes, 0);
    return 0;
}

/* TEST_ONLY, if set, picks the runs whose names hold that text. */
static int run_on_transports(int argc, char **argv, const rank_test *tests, size_t count,
                             size_t transport_count) {
    static run runs[MOST_RUNS];
    static struct CMUnitTest units[MOST_RUNS];
    const char *only = getenv("TEST_ONLY");
    size_t chosen = 0;
    assert_true(count * transport_count <= MOST_RUNS);
    for (size_t i = 0; i < count * transport_count; i++) {
        run *r = &runs[chosen];
        *r = (run){.test = &tests[i % count], .transport = &transports[i / count]};
        snprintf(r->name, sizeof r->name, "%s, %s", r->test->name, r->transport->name);
        if (argc > 1 && strcmp(argv[1], r->name) == 0) {
            return be_rank(r);
        }
        if (only == NULL || strstr(r->name, only) != NULL) {
            units[chosen++] =
                (struct CMUnitTest){r->name, start_and_judge_ranks, enter_test, leave_test, r};
        }
    }
    assert_int_equal(argc, 1);
    return _cmocka_run_group_tests("ranks", units, chosen, NULL, NULL);
}

int run_rank_tests(int argc, char **argv, const rank_test *tests, size_t count) {
    return run_on_transports(argc, argv, tests, count, 1);
}

int run_conformance_tests(int argc, char **argv, const rank_test *tests, size_t count) {
    return run_on_transports(argc, argv, tests, count, COUNT(transports));
}

void expect_usable(ls_group *group) {
    int32_t one = 1;
    ls_all_reduce(group, ls_buffer_of(&one, LS_INT32, 1), LS_SUM, NULL);
    expect_ok();
    assert_int_equal(one, ls_group_size(group));
}

void expect_poisoned(ls_group *group, ls_status code, const char *cause) {
    expect_error(code, cause);
    ls_barrier(group, NULL);
    expect_error(code, cause);
}

void expect_same_error_everywhere(ls_group *group) {
    ls__error own = {0};
    ls__error_take(&own);
    ls__error first = own;
    ls_broadcast(group, ls_buffer_of(&first, LS_UINT8, sizeof first), 0, NULL);
    expect_ok();
    assert_string_equal(own.message, first.message);
    ls__error_restore(&own);
}

int pid_of_rank(ls_group *group, int rank) {
    int32_t pid = getpid();
    ls_broadcast(group, ls_buffer_of(&pid, LS_INT32, 1), rank, NULL);
    return pid;
}
