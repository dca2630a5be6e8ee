/* Whole jobs under mpirun, which TEST_MPIRUN starts. TEST_MPI says which MPI that is. Inside
 * scripts/two-hosts.sh they span two hosts; elsewhere some ranks only claim to be on another. */
#include <jansson.h>
#include <spawn.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/files.h"
#include "support/jobs.h"

#define TRAIN                                                                                      \
    "$lockstep train --data text --layers 1 --heads 2 --width 32 --context 16 --batch 7 "          \
    "--steps 12 --warmup 2 --lr 3e-3 --dropout 0.1 --sample-tokens 0 --threads 1 "

/* Puts rank 2 on a host of its own. */
#define APART                                                                                      \
    "sh -c '[ ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} = 2 ] && export LOCKSTEP_HOST=beta; exec \"$0\" " \
    "\"$@\"' "

static bool has_two_hosts(void) {
    return getenv("BETA") != NULL;
}

static double largest_loss_difference(const char *path_a, const char *path_b) {
    FILE *files[] = {fopen(path_a, "r"), fopen(path_b, "r")};
    double largest = 0;
    for (int step = 0; step < 12; step++) {
        double losses[2];
        for (int i = 0; i < 2; i++) {
            json_t *line = json_loadf(files[i], JSON_DISABLE_EOF_CHECK, NULL);
            assert_int_equal(json_unpack(line, "{s:F}", "loss", &losses[i]), 0);
            json_decref(line);
        }
        largest = fmax(largest, fabs(losses[0] - losses[1]));
    }
    fclose(files[0]);
    fclose(files[1]);
    return largest;
}

static void expect_success(command_result result) {
    expect_status(&result, 0);
}

static void training_under_mpirun_gives_the_losses_of_our_own_launcher(void **state) {
    (void)state;
    write_corpus("text", 20000);
    expect_success(run_command(TRAIN "-n 3 --out own --log own.jsonl"));
    expect_success(run_command("$TEST_MPIRUN -n 3 " TRAIN "--out mpi --log mpi.jsonl"));
    expect_near(largest_loss_difference("own.jsonl", "mpi.jsonl"), 0, has_two_hosts() ? 1e-4 : 0);
    expect_success(run_command("$TEST_MPIRUN -n 3 " APART TRAIN "--out apart --log apart.jsonl"));
    expect_near(largest_loss_difference("own.jsonl", "apart.jsonl"), 0, 1e-4);
    /* One rank to a host is rank order again, and so the same bits. */
    expect_success(
        run_command("$TEST_MPIRUN -n 3 env LOCKSTEP_SHARED_MEMORY=0 " TRAIN "--out pure"));
    assert_true(files_are_equal("own/model.safetensors", "pure/model.safetensors"));
}

static void expect_one_report(command_result result, const char *cause) {
    assert_in_range(result.status, 1, 255);
    expect_contains(result.err, cause);
    assert_int_equal(occurrences(result.err, "lockstep: "), 1);
}

static void first_cause_is_printed_once(void **state) {
    (void)state;
    name_self();
    expect_one_report(run_command("$TEST_MPIRUN -n 3 " TRAIN "--out none"), "cannot read text");
    expect_one_report(run_command("$TEST_MPIRUN -n 3 " APART "$self fail"),
                      "rank 2: out of coffee");
    expect_one_report(run_command("$TEST_MPIRUN -n 3 " APART "$self tell"),
                      "rank 2 failed: out of coffee (rank 2 ran on beta)");
    expect_one_report(run_command("$TEST_MPIRUN -n 3 " APART "$self absent"),
                      ", running) did not arrive");
}

static void rank_that_is_done_or_reports_a_handled_error_ends_no_job(void **state) {
    (void)state;
    name_self();
    command_result result = run_command(
        "$TEST_MPIRUN -n 2 env LOCKSTEP_SHARED_MEMORY=0 LOCKSTEP_TIMEOUT=3 $self linger");
    expect_status(&result, 0);
    expect_contains(result.err, "rank 1: only a scare");
}

static void ranks_that_mpirun_started_do_not_start_their_own(void **state) {
    (void)state;
    command_result result = run_command("$TEST_MPIRUN -n 2 " TRAIN "-n 2");
    assert_in_range(result.status, 1, 255);
    expect_contains(result.err, "a launcher has already started these ranks; leave -n out");
}

static void program_can_make_a_group_of_its_own_communicator(void **state) {
    (void)state;
    command_result result = run_command(
        "$TEST_MPIRUN -n 4 env LOCKSTEP_SHARED_MEMORY=0 '%s'/with_$TEST_MPI", EXAMPLES_FOLDER);
    expect_status(&result, 0);
    expect_contains(result.out, "the even ranks add up to 2\n");
    expect_contains(result.out, "the odd ranks add up to 4\n");
}

static void rank_that_never_joins_is_waited_for_until_the_deadline(void **state) {
    (void)state;
    name_self();
    command_result result =
        run_command("$TEST_MPIRUN -n 1 env LOCKSTEP_TIMEOUT=1 $self fail : -n 1 sleep 100");
    assert_in_range(result.status, 1, 255);
    expect_contains(result.err, "MPI did not start within 1 s");
}

/* As when srun starts eight ranks, and an MPI that it does not serve makes eight jobs of one. */
static void launch_that_this_mpi_does_not_see_is_refused(void **state) {
    (void)state;
    name_self();
    command_result result = run_command("$TEST_MPIRUN -n 1 env OMPI_COMM_WORLD_SIZE=8 $self fail");
    assert_in_range(result.status, 1, 255);
    expect_contains(result.err, "is 8, but MPI sees 1");
}

static void set_cable(char *state) {
    char *argv[] = {"ip", "-n", getenv("BETA"), "link", "set", "cable", state, NULL};
    pid_t pid = 0;
    assert_int_equal(posix_spawnp(&pid, "ip", NULL, NULL, argv, environ), 0);
    assert_int_equal(wait_for_child(pid), 0);
}

static void cut_link_ends_at_the_deadline_with_the_far_host_named(void **state) {
    (void)state;
    name_self();
    pid_t job = start_command("exec $TEST_MPIRUN -n 4 $self sum");
    wait_for_text("summing", "yes");
    set_cable("down");
    wait_for_text("stderr.txt", "lockstep: rank 0: ");
    set_cable("up");
    command_result result = finish_command(job);
    assert_in_range(result.status, 1, 255);
    expect_contains(result.err, " on beta");
    expect_contains(result.err, " 2 s while rank");
}

/* Rank 0 works on alone for longer than the timeout. */
static int linger(void) {
    ls_group *world = ls_group_from_env(NULL);
    if (ls_group_rank(world) == 1) {
        ls_error_set(LS_ERR_STATE, "only a scare");
        ls_error_report(stderr);
        ls_error_clear();
    }
    ls_barrier(world, NULL);
    ls__sleep(ls_group_rank(world) == 0 ? 3.5 : 0);
    return ls_error_report(stderr);
}

static int be_rank(const char *role) {
    static float values[1 << 20];
    ls_group *world = ls_group_from_env(NULL);
    bool tells = strcmp(role, "tell") == 0;
    bool fails = tells || strcmp(role, "fail") == 0;
    if (fails && ls_group_rank(world) == 2) {
        ls_error_set(LS_ERR_STATE, "out of coffee");
    } else if (strcmp(role, "absent") == 0 && ls_group_rank(world) == 2) {
        ls__sleep(100);
    }
    if (tells) {
        ls_barrier(world, NULL);
    }
    double timeout = fails ? 0 : 2;
    for (int round = 0; ls_ok(); round++) {
        ls_all_reduce(world, ls_buffer_of(values, LS_FLOAT32, COUNT(values)), LS_SUM,
                      LS_OPTS(ls_call_opts, .timeout = timeout));
        if (round == 3) {
            write_text("summing", "yes");
        }
    }
    return ls_error_report(stderr);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        return strcmp(argv[1], "linger") == 0 ? linger() : be_rank(argv[1]);
    }
    const struct CMUnitTest anywhere[] = {
        TEST(training_under_mpirun_gives_the_losses_of_our_own_launcher),
        TEST(first_cause_is_printed_once),
        TEST(rank_that_is_done_or_reports_a_handled_error_ends_no_job),
        TEST(ranks_that_mpirun_started_do_not_start_their_own),
        TEST(program_can_make_a_group_of_its_own_communicator),
    };
    const struct CMUnitTest on_one_host[] = {
        TEST(rank_that_never_joins_is_waited_for_until_the_deadline),
        TEST(launch_that_this_mpi_does_not_see_is_refused),
    };
    const struct CMUnitTest on_two_hosts[] = {
        TEST(cut_link_ends_at_the_deadline_with_the_far_host_named),
    };
    int failures = cmocka_run_group_tests(anywhere, NULL, NULL);
    return failures + (has_two_hosts() ? cmocka_run_group_tests(on_two_hosts, NULL, NULL)
                                       : cmocka_run_group_tests(on_one_host, NULL, NULL));
}
