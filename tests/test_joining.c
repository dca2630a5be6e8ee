/* Starting groups on one host, and what a fork does to them. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/files.h"
#include "support/process.h"
#include "support/ranks.h"
#include "support/socket_transport.h"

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

static void ranks_that_disagree_on_the_name_refuse_each_other(ls_group *world) {
    assert_null(
        ls_group_from_env(LS_OPTS(ls_group_opts, .name = ls_group_rank(world) == 0 ? "a" : "b")));
    expect_error(LS_ERR_MISMATCH, "rank 1: group_join() \"b, ranks 0-1");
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
    expect_join_refused("WORLD_SIZE", "300", LS_ERR_UNSUPPORTED, "with mpirun or srun");
    expect_join_refused("LOCAL_WORLD_SIZE", "300", LS_ERR_UNSUPPORTED, "at most 256 ranks");
    expect_join_refused("RANK", "300", LS_ERR_ARGUMENT, "from 0 to 299");
    unsetenv("WORLD_SIZE");
    unsetenv("LOCKSTEP_JOB");
    expect_join_refused("SLURM_STEP_NUM_TASKS", "4", LS_ERR_UNSUPPORTED, "give it --mpi=pmix");
    expect_join_refused("LOCKSTEP_MPI", "acme", LS_ERR_UNSUPPORTED, "liblockstep_acme.so");
}

static void file_store_starts_one_group_after_another(ls_group *world) {
    ls_store *store = ls_store_in_file("store");
    if (ls_group_rank(world) == 0) {
        ls_store_set(store, "lockstep/key", "dead 0", 6);
    }
    for (int round = 0; round < 3; round++) {
        ls_group *group = ls_group_from_store(store, ls_group_rank(world), 2,
                                              LS_OPTS(ls_group_opts, .job_ranks = (int[]){5, 3}));
        expect_usable(group);
        ls_barrier(group, LS_OPTS(ls_call_opts, .label = ls_group_rank(group) == 0 ? "a" : "b"));
        expect_error(LS_ERR_MISMATCH, "rank 3: barrier() \"b\"");
        ls_group_destroy(group);
    }
    assert_null(ls_group_from_store(store, 0, LS_MAX_LOCAL_RANKS + 1, NULL));
    expect_error(LS_ERR_UNSUPPORTED, "at most 256 ranks");
    ls_store_destroy(store);
}

static void ranks_that_cannot_share_memory_say_why(ls_group *world) {
    (void)world;
    ls_store *store = ls_store_in_memory();
    ls_store_set(store, "lockstep/key", "1234 abcd", 9);
    assert_null(ls_group_from_store(store, 1, 2, NULL));
    expect_error(LS_ERR_UNSUPPORTED, "rank 0 is on another host or in another network namespace");
    ls_store_destroy(store);
}

static ls_transport sockets;

/* Stands in for another release, by changing the first thing that this rank sends. */
static ls_transfer_state advance_as_another_release(void *connection, ls_transfer *transfer) {
    static char greeting[32] = "Lockstep 99.0.0";
    ls_transfer own = *transfer;
    own.data = transfer->is_send && transfer->size == sizeof greeting ? greeting : own.data;
    ls_transfer_state state = sockets.advance(connection, &own);
    transfer->moved = own.moved;
    return state;
}

static void ranks_of_different_releases_refuse_each_other(ls_group *world) {
    sockets = socket_transport(getenv("LOCKSTEP_JOB"));
    ls_transport forger = sockets;
    forger.advance = advance_as_another_release;
    assert_null(ls_group_from_transport(&forger, ls_group_rank(world), 2, NULL));
    expect_error(LS_ERR_MISMATCH, "runs Lockstep 99.0.0, but rank");
}

static void transport_gives_way_to_shared_memory_on_one_host(ls_group *world) {
    sockets = socket_transport(getenv("LOCKSTEP_JOB"));
    for (int shares = 0; shares < 2; shares++) {
        ls_group *group =
            ls_group_from_transport(&sockets, ls_group_rank(world), 2,
                                    LS_OPTS(ls_group_opts, .shares_memory = shares == 1));
        assert_string_equal(ls_group_transport(group), shares == 1 ? "shared memory" : "sockets");
        expect_usable(group);
        ls_group_destroy(group);
    }
    assert_null(ls_group_from_transport(LS_OPTS(ls_transport, .name = "empty"), 0, 1, NULL));
    expect_error(LS_ERR_ARGUMENT, "needs a name, open, advance and close");
}

typedef struct seat {
    ls_store *store;
    int rank;
} seat;

/* The pause makes the others patrol, and they must not take their own process for a dead one. */
static void *be_thread_rank(void *argument) {
    const seat *s = argument;
    ls_group *group = ls_group_from_store(s->store, s->rank, 3, NULL);
    if (s->rank == 2) {
        ls__sleep(0.1);
    }
    expect_usable(group);
    ls_group_destroy(group);
    return NULL;
}

static void threads_can_be_ranks(ls_group *world) {
    (void)world;
    ls_store *store = ls_store_in_memory();
    seat seats[3];
    pthread_t threads[3];
    for (int rank = 0; rank < 3; rank++) {
        seats[rank] = (seat){store, rank};
        assert_int_equal(pthread_create(&threads[rank], NULL, be_thread_rank, &seats[rank]), 0);
    }
    for (int rank = 0; rank < 3; rank++) {
        pthread_join(threads[rank], NULL);
    }
    ls_store_destroy(store);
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
        ls_store *store = ls_store_in_memory();
        ls_group *own = ls_group_from_store(store, 0, 1, NULL);
        expect_usable(own);
        ls_group_destroy(own);
        ls_store_destroy(store);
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
        ON_RANKS(2, joining_has_a_deadline_that_names_who_is_missing),
        ON_RANKS(2, ranks_that_disagree_on_the_size_refuse_each_other),
        ON_RANKS(2, ranks_that_disagree_on_the_name_refuse_each_other),
        ON_RANKS(1, jobs_that_cannot_be_served_are_refused_by_name),
        ON_RANKS(2, file_store_starts_one_group_after_another),
        ON_RANKS(1, ranks_that_cannot_share_memory_say_why),
        ON_RANKS(2, ranks_of_different_releases_refuse_each_other),
        ON_RANKS(2, transport_gives_way_to_shared_memory_on_one_host),
        ON_RANKS(1, threads_can_be_ranks),
        KILLING_RANK(1, 2, forked_child_is_refused_and_does_not_hide_a_death),
        ON_RANKS(2, forked_child_that_ends_does_not_harm_the_group),
        ON_RANKS(2, printing_to_closed_streams_cannot_reach_shared_memory),
    };
    return run_rank_tests(argc, argv, tests, COUNT(tests));
}
