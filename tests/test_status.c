/* `lockstep status` on real jobs that hang. */
#include <signal.h>
#include <unistd.h>

#include "support/files.h"
#include "support/mishaps.h"

#define STEP_2 "call 2 of group \"world\", all_reduce(float32 [1024], sum) \"step 2\""
#define STEP_3 "call 3 of group \"world\", all_reduce(float32 [1024], sum) \"step 3\""

/* Checks all of a rank's row but the time. */
static void expect_row(const command_result *result, int rank, const char *state,
                       const char *where) {
    char start[64];
    snprintf(start, sizeof start, "\n%4d  %7d  %-7s  ", rank, (int)pid_of_mishap_rank(rank), state);
    expect_contains(result->out, start);
    const char *rest = strstr(result->out, start) + strlen(start) + strlen("1234567  ");
    char found[512];
    snprintf(found, sizeof found, "%.*s", (int)strcspn(rest, "\n"), rest);
    assert_string_equal(found, where);
}

static command_result await_two_waiters(pid_t pid, const char *wait) {
    command_result result = await_status(pid, wait);
    for (int attempt = 0; attempt < 1000 && occurrences(result.out, wait) < 2; attempt++) {
        result = await_status(pid, wait);
    }
    return result;
}

static void sleeping_rank_is_the_one_that_all_wait_for(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 3, "sleeps");
    command_result result = await_two_waiters(launcher, "for rank 1 in " STEP_3);
    expect_contains(result.out, ", with 3 ranks\n");
    expect_row(&result, 0, "waiting", "for rank 1 in " STEP_3);
    expect_row(&result, 1, "running", "after " STEP_2);
    expect_row(&result, 2, "waiting", "for rank 1 in " STEP_3);
    expect_contains(result.out, "The job is waiting for rank 1:\n");

    /* One rank, an ancestor and no pid at all lead to the whole job, once. */
    char title[64];
    snprintf(title, sizeof title, "Job %d-", (int)launcher);
    result = run_command("$lockstep status %d", (int)pid_of_mishap_rank(2));
    expect_row(&result, 1, "running", "after " STEP_2);
    result = run_command("$lockstep status %d", (int)getpid());
    assert_int_equal(occurrences(result.out, "Job "), 1);
    result = run_command("$lockstep status | grep '^Job '");
    assert_int_equal(occurrences(result.out, title), 1);
    expect_refusal(run_command("exec $lockstep status $$"), 1, "nor any that it started");
}

static void chain_of_waits_is_followed_to_its_end(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 3, "chain");
    await_status(launcher, "for rank 2 in message 1");
    command_result result = await_status(launcher, "for rank 1 in message 1");
    expect_row(&result, 0, "waiting",
               "for rank 2 in message 1 of group \"world\", receive(float32 [16], from 2, tag 0)");
    expect_contains(result.out, "The job is waiting for rank 1:\n");
}

static void stopped_rank_and_stopped_job_are_read_and_go_on_unharmed(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 2, "stops");
    await_status(launcher, "for rank 1 in " STEP_3);
    command_result result = await_status(launcher, "is stopped by a signal or a debugger, after");
    expect_row(&result, 1, "stopped", "after " STEP_2);

    kill(pid_of_mishap_rank(0), SIGSTOP);
    result = await_status(launcher, "Every living rank is stopped.");
    assert_int_equal(occurrences(result.out, " stopped  "), 2);
    expect_contains(result.out, STEP_3);

    kill(pid_of_mishap_rank(0), SIGCONT);
    kill(pid_of_mishap_rank(1), SIGCONT);
    wait_until_gone(launcher);
    assert_false(file_holds("job.txt", "lockstep: rank"));
    assert_false(file_exists("dumps"));
}

static void dead_and_exited_ranks_are_told_apart_before_any_peer_notices(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 3, "unnoticed");
    await_status(launcher, " dead ");
    await_status(launcher, " exited ");
    command_result result = await_status(launcher, "No rank is waiting for another.\n");
    expect_row(&result, 1, "dead", "after " STEP_2);
    expect_row(&result, 2, "exited", "after " STEP_2);
}

static void recorded_failure_is_shown_once(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 3, "outlives-failure");
    command_result result = await_status(launcher, "A failure is on record at ranks 0, 2: ");
    assert_int_equal(occurrences(result.out, "rank 1 died"), 1);
}

static void rank_that_has_not_joined_is_named(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 2, "never-joins");
    command_result result = await_status(launcher, "  rank 1 has not joined yet\n");
    expect_contains(result.out, "for rank 1 in the joining of group \"world\"\n");
    expect_contains(result.out, "   1        -  absent ");
}

/* Ranks 0 and 2 of three, started as torchrun would, with no key for the job. */
static void ranks_of_another_launcher_are_one_job_before_they_have_met(void **state) {
    (void)state;
    pid_t shell = start_command("export WORLD_SIZE=3 MASTER_PORT=1 TORCHELASTIC_RUN_ID=$PWD "
                                "LOCKSTEP_TRACE_DIR=dumps LOCKSTEP_TIMEOUT=60; exec >job.txt 2>&1; "
                                "RANK=0 $self exits & RANK=2 $self exits & "
                                "until [ -e go ]; do sleep 0.02; done; RANK=1 $self exits; wait");
    wait_for_text("job.txt", "");
    command_result result = await_two_waiters(shell, "in the joining");
    write_text("go", "");
    wait_for_child(shell);
    assert_int_equal(occurrences(result.out, "Job "), 1);
    expect_contains(result.out, "has not joined yet\n");
}

static void cycle_that_cannot_be_proved_is_shown(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 2, "unprovable");
    command_result result = await_status(launcher, "That is a deadlock, unless another thread of ");
    expect_contains(result.out, "  rank 0 waits for rank 1 in call 1 of group \"data\"");
    expect_contains(result.out, "  rank 1 waits for rank 0 in call 1 of group \"model\"");
    assert_null(strstr(result.out, "The job is waiting"));
}

static void busy_job_with_open_receives_is_not_called_stuck(void **state) {
    (void)state;
    pid_t launcher = start_mishap("LOCKSTEP_RECORDS=16", 2, "busy");
    /* By now the waits are old enough to count as a cycle, were no other calls ending. */
    await_status(launcher, " s  for rank 0 in message 2");
    command_result result = await_status(launcher, "Nothing is stuck as yet");
    expect_contains(result.out, "; another call ended ");
    expect_contains(result.out, "for rank 1 in message 1");
    expect_contains(result.out, "for rank 1 in message 2");
    result = run_command("$lockstep status %d --dump out && $lockstep trace out", (int)launcher);
    expect_status(&result, 0);
    expect_contains(result.out, "The oldest calls of ranks 0-1 are no longer on record");
}

static void label_cannot_control_the_terminal(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 2, "wild-label");
    command_result result = await_status(launcher, "for rank 1 in call 1");
    expect_contains(result.out, "barrier() \"?[2J??????? é\"\\\"\n");
    result = run_command("$lockstep status %d --dump out >/dev/null && $lockstep trace out",
                         (int)launcher);
    expect_status(&result, 0);
    expect_contains(result.out, "barrier() \"?[2J??????? é\"\\\"\n");
}

static void dump_from_outside_holds_every_rank(void **state) {
    (void)state;
    pid_t launcher = start_mishap("", 3, "stops");
    await_two_waiters(launcher, "for rank 1 in " STEP_3);
    command_result result = run_command("$lockstep status %d --dump a/b", (int)launcher);
    expect_contains(result.out, "Dumped ranks 0-2 to a/b");
    result = run_command("$lockstep trace a/b");
    expect_contains(result.out, "Unfinished: " STEP_3 "\n  ranks 0, 2 entered it\n  rank 1 ");

    result = run_command("$lockstep status --dump job.txt/x %d", (int)launcher);
    expect_status(&result, 1);
    expect_contains(result.out, "The job is waiting for rank 1");
    expect_contains(result.err, "cannot make the folder job.txt/x");
}

static void wrong_usage_is_refused(void **state) {
    (void)state;
    expect_refusal(run_command("$lockstep status train.py"), 2, "\"train.py\" is not a process id");
    expect_refusal(run_command("$lockstep status 0"), 2, "is not a process id");
    expect_refusal(run_command("$lockstep status 5 6"), 2, "takes one PID");
    expect_refusal(run_command("$lockstep status 2000000000"), 1, "there is no process");
    ls_job_status(-1, NULL, stdout);
    expect_error(LS_ERR_ARGUMENT, "the pid is -1");
    ls_job_status(0, NULL, NULL);
    expect_error(LS_ERR_ARGUMENT, "the stream");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        return run_mishap(argv[1]);
    }
    prepare_for_mishaps();
    const struct CMUnitTest tests[] = {
        MISHAP_TEST(sleeping_rank_is_the_one_that_all_wait_for),
        MISHAP_TEST(chain_of_waits_is_followed_to_its_end),
        MISHAP_TEST(stopped_rank_and_stopped_job_are_read_and_go_on_unharmed),
        MISHAP_TEST(dead_and_exited_ranks_are_told_apart_before_any_peer_notices),
        MISHAP_TEST(recorded_failure_is_shown_once),
        MISHAP_TEST(rank_that_has_not_joined_is_named),
        MISHAP_TEST(ranks_of_another_launcher_are_one_job_before_they_have_met),
        MISHAP_TEST(cycle_that_cannot_be_proved_is_shown),
        MISHAP_TEST(busy_job_with_open_receives_is_not_called_stuck),
        MISHAP_TEST(label_cannot_control_the_terminal),
        MISHAP_TEST(dump_from_outside_holds_every_rank),
        TEST(wrong_usage_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
