/* Collectives when a rank fails, leaves, stops or dies. The processes are real. */
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/host.h"
#include "support/files.h"
#include "support/process.h"
#include "support/ranks.h"

static void expect_poisoned(ls_group *group, ls_status code, const char *cause) {
    expect_error(code, cause);
    ls_barrier(group, NULL);
    expect_error(code, cause);
}

static pid_t pid_of_rank(ls_group *world, int rank) {
    int32_t pid = getpid();
    ls_broadcast(world, ls_buffer_of(&pid, LS_INT32, 1), rank, NULL);
    return pid;
}

static void rank_killed_in_the_middle_of_a_collective_is_named(ls_group *world) {
    static float data[1 << 20];
    ls_buffer buffer = ls_buffer_of(data, LS_FLOAT32, COUNT(data));
    pid_t victim = pid_of_rank(world, 2);
    for (int round = 0; ls_ok(); round++) {
        ls_work *work = NULL;
        ls_all_reduce(world, buffer, LS_SUM, LS_OPTS(ls_call_opts, .work = &work));
        if (round == 3 && ls_group_rank(world) == 0) {
            kill(victim, SIGKILL);
        }
        ls_work_wait(work);
        ls_work_destroy(work);
    }
    expect_poisoned(world, LS_ERR_PEER, "rank 2 died while rank");
}

static void forked_child_is_refused_and_does_not_hide_a_death(ls_group *world) {
    if (ls_group_rank(world) == 0) {
        ls_barrier(world, NULL);
        expect_error(LS_ERR_PEER, "rank 1 died");
        write_text("noticed", "yes");
        wait_for_text("child", "done");
        assert_true(file_holds("child", "a forked child cannot use its parent's group"));
    } else if (fork() == 0) {
        ls_barrier(world, NULL);
        wait_for_text("noticed", "yes");
        char report[256];
        snprintf(report, sizeof report, "%s; done", ls_error_message());
        write_text("child", report);
        _exit(0);
    } else {
        raise(SIGKILL);
    }
}

static void forked_child_that_ends_does_not_harm_the_group(ls_group *world) {
    pid_t child = fork();
    if (child == 0) {
        ls_error_set(LS_ERR_STATE, "the child's own");
        ls_group_destroy(world);
        exit(0);
    }
    assert_int_equal(wait_for_child(child), 0);
    if (ls_group_rank(world) == 1) {
        ls__sleep(0.1);
    }
    assert_int_equal(ls_barrier(world, NULL), LS_OK);
}

static void rank_that_leaves_early_is_named(ls_group *world) {
    ls_group *group = ls_group_duplicate(world, "work");
    if (ls_group_rank(world) != 1) {
        ls_barrier(group, LS_OPTS(ls_call_opts, .label = "step 5"));
        expect_contains(ls_error_message(), "call 1 of group \"work\", barrier() \"step 5\"");
        expect_poisoned(group, LS_ERR_PEER, "rank 1 left the group");
    }
    ls_group_destroy(group);
}

static void rank_that_exits_with_an_error_tells_its_cause(ls_group *world) {
    if (ls_group_rank(world) == 1) {
        ls_dataset_open("no such file");
        exit(0);
    }
    ls_barrier(world, NULL);
    expect_poisoned(world, LS_ERR_PEER, "rank 1 failed: cannot read no such file");
}

static void pending_error_reaches_every_group_at_the_next_collective(ls_group *world) {
    ls_group *other = ls_group_duplicate(world, "other");
    ls_barrier(other, NULL);
    if (ls_group_rank(world) == 2) {
        ls_add(VALUES(1, 2), VALUES(1, 2, 3));
        assert_int_equal(ls_barrier(world, NULL), LS_ERR_ARGUMENT);
        ls_error_clear();
        wait_for_text("told", "yes");
    } else {
        ls_barrier(other, NULL);
        expect_poisoned(other, LS_ERR_PEER, "rank 2 failed: add: shapes [2] and [3]");
        write_text("told", "yes");
    }
    ls_group_destroy(other);
}

static void abort_ends_a_wait_on_every_rank(ls_group *world) {
    if (ls_group_rank(world) == 1) {
        ls__sleep(0.05);
        ls_group_abort(world, "out of patience");
    }
    ls_barrier(world, NULL);
    expect_poisoned(world, LS_ERR_PEER, "rank 1 failed: out of patience");
}

static void deadline_tells_a_stopped_rank_from_a_slow_one(ls_group *world) {
    pid_t stopped = pid_of_rank(world, 1);
    if (ls_group_rank(world) == 1) {
        raise(SIGSTOP);
    } else if (ls_group_rank(world) == 2) {
        wait_for_text("deadline", "passed");
        ls_barrier(world, NULL);
        expect_poisoned(world, LS_ERR_TIMEOUT, "did not arrive within 0.1 s");
    } else {
        while (!ls__host_process_is_stopped(stopped)) {
            ls__sleep(0.001);
        }
        ls_barrier(world, LS_OPTS(ls_call_opts, .timeout = 0.1));
        kill(stopped, SIGKILL);
        write_text("deadline", "passed");
        expect_contains(ls_error_message(), ", stopped), rank 2 (pid");
        expect_poisoned(world, LS_ERR_TIMEOUT, ", running) did not arrive");
    }
}

static void joining_has_a_deadline_that_names_who_is_missing(ls_group *world) {
    if (ls_group_rank(world) == 0) {
        assert_null(ls_group_from_env(LS_OPTS(ls_group_opts, .timeout = 0.1)));
        expect_error(LS_ERR_TIMEOUT, "rank 1 did not join group \"world\" within 0.1 s");
    }
    ls_barrier(world, NULL);
}

static void ranks_that_disagree_on_the_size_refuse_each_other(ls_group *world) {
    if (ls_group_rank(world) == 1) {
        setenv("WORLD_SIZE", "3", 1);
        setenv("LOCAL_WORLD_SIZE", "3", 1);
    }
    assert_null(ls_group_from_env(NULL));
    expect_error(LS_ERR_MISMATCH, "rank 1 expects 3 ranks, but rank 0 expects 2");
}

static void expect_join_refused(const char *name, const char *value, ls_status code,
                                const char *fragment) {
    setenv(name, value, 1);
    assert_null(ls_group_from_env(NULL));
    expect_error(code, fragment);
}

static void jobs_that_cannot_be_served_are_refused_by_name(ls_group *world) {
    (void)world;
    expect_join_refused("WORLD_SIZE", "two", LS_ERR_ARGUMENT, "WORLD_SIZE is \"two\"");
    expect_join_refused("WORLD_SIZE", "300", LS_ERR_UNSUPPORTED, "runs on one host");
    expect_join_refused("LOCAL_WORLD_SIZE", "300", LS_ERR_UNSUPPORTED, "at most 256 ranks");
    expect_join_refused("RANK", "300", LS_ERR_ARGUMENT, "from 0 to 299");
    unsetenv("WORLD_SIZE");
    expect_join_refused("OMPI_COMM_WORLD_SIZE", "4", LS_ERR_UNSUPPORTED, "mpirun or srun");
}

static void printing_to_closed_streams_cannot_reach_shared_memory(ls_group *world) {
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    ls_group *group = ls_group_duplicate(world, "late");
    assert_int_equal(write(STDIN_FILENO, "rubbish", 7), -1);
    assert_int_equal(write(STDOUT_FILENO, "rubbish", 7), -1);
    assert_int_equal(ls_barrier(group, NULL), LS_OK);
    ls_group_destroy(group);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        KILLING_RANK(2, 4, rank_killed_in_the_middle_of_a_collective_is_named),
        KILLING_RANK(1, 2, forked_child_is_refused_and_does_not_hide_a_death),
        ON_RANKS(2, forked_child_that_ends_does_not_harm_the_group),
        ON_RANKS(3, rank_that_leaves_early_is_named),
        ON_RANKS(2, rank_that_exits_with_an_error_tells_its_cause),
        ON_RANKS(3, pending_error_reaches_every_group_at_the_next_collective),
        ON_RANKS(3, abort_ends_a_wait_on_every_rank),
        KILLING_RANK(1, 3, deadline_tells_a_stopped_rank_from_a_slow_one),
        ON_RANKS(2, joining_has_a_deadline_that_names_who_is_missing),
        ON_RANKS(2, ranks_that_disagree_on_the_size_refuse_each_other),
        ON_RANKS(1, jobs_that_cannot_be_served_are_refused_by_name),
        ON_RANKS(2, printing_to_closed_streams_cannot_reach_shared_memory),
    };
    return run_rank_tests(argc, argv, tests, COUNT(tests));
}
