/* `lockstep run`: variables, first causes and restarts; and the command line's general manners. */
#include <unistd.h>

#include "support/files.h"
#include "support/jobs.h"

static void ranks_get_their_place_and_their_arguments(void **state) {
    (void)state;
    command_result result = run_command(
        "echo input | RANK=9 $lockstep run -n3 sh -c "
        "'echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE \"$1\" $(cat) >r$RANK' sh '--a  b'");
    expect_status(&result, 0);
    assert_true(file_holds("r0", "0/3 0/3 --a  b input\n"));
    assert_true(file_holds("r2", "2/3 2/3 --a  b\n"));
}

static void ranks_get_the_variables_of_torchrun(void **state) {
    (void)state;
    command_result result = run_command(
        "env -i PATH=\"$PATH\" MASTER_ADDR=stale KEPT=1 $lockstep run -n 2 --max-restarts 3 "
        "--master-port 4321 --show 1 env");
    expect_status(&result, 0);
    static const char *const expected[] = {"\nROLE_RANK=1\n",
                                           "\nGROUP_RANK=0\n",
                                           "\nROLE_WORLD_SIZE=2\n",
                                           "\nGROUP_WORLD_SIZE=1\n",
                                           "\nROLE_NAME=default\n",
                                           "\nMASTER_ADDR=127.0.0.1\n",
                                           "\nMASTER_PORT=4321\n",
                                           "\nTORCHELASTIC_RESTART_COUNT=0\n",
                                           "\nTORCHELASTIC_MAX_RESTARTS=3\n",
                                           "\nTORCHELASTIC_RUN_ID=",
                                           "\nTORCHELASTIC_USE_AGENT_STORE=False\n",
                                           "\nLOCKSTEP_NOTE_EVERY=10\n",
                                           "\nKEPT=1\n"};
    for (size_t i = 0; i < COUNT(expected); i++) {
        expect_contains(result.out, expected[i]);
    }
    assert_int_equal(occurrences(result.out, "MASTER_ADDR="), 1);
    result = run_command("LOCKSTEP_NOTE_EVERY=0 $lockstep run -n 1 printenv LOCKSTEP_NOTE_EVERY");
    assert_string_equal(result.out, "0\n");
}

static void ranks_share_a_port_that_is_not_a_fixed_one(void **state) {
    (void)state;
    command_result result = run_command(
        "for job in 1 2 3 4; do $lockstep run -n 2 printenv MASTER_PORT | uniq; done >ports; "
        "[ $(wc -l <ports) = 4 ] && [ $(sort -u ports | wc -l) -gt 1 ]");
    expect_status(&result, 0);
}

static void example_learns_on_two_ranks(void **state) {
    (void)state;
    command_result result = run_command("$lockstep run -n 2 '%s'", REGRESSION_EXAMPLE);
    expect_status(&result, 0);
    expect_contains(result.out, "step 500: loss 0.000");
}

static void failed_rank_is_named_and_the_others_are_ended(void **state) {
    (void)state;
    command_result result = run_command(
        "$lockstep run -n 2 sh -c 'if [ $RANK = 0 ]; then trap \"\" TERM; "
        "sleep 1000 & echo $! >child; wait; fi; until [ -s child ]; do sleep 0.01; done; "
        "echo $$ >culprit; exit 7'");
    expect_refusal(result, 1, ") exited with status 7");
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    char culprit[512];
    snprintf(culprit, sizeof culprit, "lockstep: rank 1 (pid %d on %s) exited with status 7\n",
             (int)pid_in("culprit"), host);
    assert_string_equal(result.err, culprit);
    wait_until_gone(pid_in("child"));
}

static void rank_that_exits_without_joining_does_not_leave_the_others_waiting(void **state) {
    (void)state;
    for (int absent = 0; absent < 2; absent++) {
        command_result result = run_command(
            "$lockstep run -n 2 sh -c '[ $RANK = %d ] || exec \"%s\"'", absent, REGRESSION_EXAMPLE);
        expect_status(&result, 1);
        expect_contains(result.err, absent == 0 ? "rank 0 ended before it joined"
                                                : "rank 1 ended before it joined");
    }
}

static void cause_that_every_rank_reports_is_printed_once(void **state) {
    (void)state;
    static const char *const ways[] = {"", "--tag", "--log-dir logs", "--log-dir logs --tee",
                                       "--show 2"};
    for (size_t i = 0; i < COUNT(ways); i++) {
        command_result result =
            run_command("LOCKSTEP_TIMEOUT=soon $lockstep run -n 4 --failure-grace 100 %s '%s'",
                        ways[i], REGRESSION_EXAMPLE);
        expect_status(&result, 1);
        assert_int_equal(occurrences(result.err, "LOCKSTEP_TIMEOUT is \"soon\""), 1);
        assert_int_equal(occurrences(result.err, ") exited with status 1"), 1);
    }
    assert_true(file_holds("logs/run_1/attempt_0/0/stderr.log", "LOCKSTEP_TIMEOUT is"));
    assert_true(file_holds("logs/run_1/attempt_0/3/stderr.log", "LOCKSTEP_TIMEOUT is"));
}

static void cause_that_the_peers_pass_on_is_printed_once(void **state) {
    (void)state;
    command_result result =
        run_command("$lockstep run -n 3 --failure-grace 100 "
                    "sh -c '[ $RANK = 1 ] && export LOCKSTEP_ISA=mmx; exec \"%s\"'",
                    REGRESSION_EXAMPLE);
    expect_status(&result, 1);
    assert_int_equal(occurrences(result.err, "LOCKSTEP_ISA is \"mmx\""), 1);
    expect_contains(result.err, "lockstep: rank 1 (pid ");
}

static void logged_culprit_is_quoted_and_not_its_witness(void **state) {
    (void)state;
    command_result result =
        run_command("$lockstep run -n 2 --failure-grace 100 --log-dir logs "
                    "sh -c '[ $RANK = 1 ] && export LOCKSTEP_TIMEOUT=x; exec \"%s\"'",
                    REGRESSION_EXAMPLE);
    expect_status(&result, 1);
    expect_contains(result.err, "lockstep: LOCKSTEP_TIMEOUT is \"x\"");
    expect_contains(result.err, "; rank 1 (pid ");
}

static void different_causes_and_private_streams_lose_no_report(void **state) {
    (void)state;
    command_result result = run_command(
        "$lockstep run -n 2 --failure-grace 100 sh -c 'LOCKSTEP_TIMEOUT=x$RANK exec \"%s\"'",
        REGRESSION_EXAMPLE);
    assert_int_equal(occurrences(result.err, "is \"x0\""), 1);
    assert_int_equal(occurrences(result.err, "is \"x1\""), 1);
    result = run_command("LOCKSTEP_TIMEOUT=x $lockstep run -n 2 --failure-grace 100 "
                         "sh -c 'exec \"%s\" 2>own$RANK'",
                         REGRESSION_EXAMPLE);
    expect_refusal(result, 1, "is \"x\"");
    assert_true(file_holds("own0", "is \"x\"") && file_holds("own1", "is \"x\""));
}

static void job_restarts_afresh_until_it_succeeds(void **state) {
    (void)state;
    command_result result = run_command(
        "$lockstep run -n 2 --max-restarts 5 --failure-grace 0 sh -c '"
        "if [ $RANK = 1 ]; then echo $LOCKSTEP_JOB >>keys; echo $TORCHELASTIC_RUN_ID >>ids; "
        "[ $TORCHELASTIC_RESTART_COUNT = 2 ] || kill -9 $$; fi; exec \"%s\"' && "
        "echo $(sort -u keys | wc -l) keys and $(sort -u ids | wc -l) id",
        REGRESSION_EXAMPLE);
    expect_status(&result, 0);
    expect_contains(result.err, "lockstep: restart 2 of 5: rank 1 (pid ");
    assert_int_equal(occurrences(result.err, "was killed by signal 9"), 2);
    assert_int_equal(occurrences(result.out, "step 500: loss 0.000"), 1);
    expect_contains(result.out, "3 keys and 1 id");
}

static void restarts_run_out_and_mend_no_missing_program(void **state) {
    (void)state;
    command_result result = run_command(
        "$lockstep run -n 1 --max-restarts 2 sh -c 'echo $TORCHELASTIC_RESTART_COUNT; exit 3'");
    expect_status(&result, 1);
    assert_string_equal(result.out, "0\n1\n2\n");
    expect_refusal(run_command("$lockstep run -n 2 --max-restarts 2 ./absent"), 1, "cannot run");
}

static void wrong_usage_gets_one_line_and_status_2(void **state) {
    (void)state;
    expect_refusal(run_command("$lockstep run -n 2 ./absent"), 1, "cannot run ./absent: No such");
    expect_refusal(run_command("$lockstep run -n 2"), 2, "needs a program");
    expect_refusal(run_command("$lockstep run true"), 2, "needs -n N");
    expect_refusal(run_command("$lockstep run -n 257 true"), 2, "at most 256");
    expect_refusal(run_command("$lockstep trian"), 2, "did you mean train?");
    expect_refusal(run_command("$lockstep train --setps=3"), 2, "did you mean --steps?");
    expect_refusal(run_command("$lockstep train --batch-size 3"), 2, "did you mean --batch?");
    expect_refusal(run_command("$lockstep train book.txt"), 2, "takes only flags");
    expect_refusal(run_command("$lockstep train --out --data x"), 2, "--out needs a value");
    expect_refusal(run_command("$lockstep generate"), 2, "needs --model FOLDER");
}

static void help_and_version_go_to_the_standard_output(void **state) {
    (void)state;
    static const char *const commands[] = {"", "train", "generate", "run"};
    for (size_t i = 0; i < COUNT(commands); i++) {
        command_result result = run_command("$lockstep %s --help", commands[i]);
        expect_status(&result, 0);
        expect_contains(result.out, "Examples:\n  lockstep ");
    }
    assert_string_equal(run_command("$lockstep --version").out, "lockstep " LS_VERSION "\n");
    expect_refusal(run_command("$lockstep --version >/dev/full"), 1, "No space left");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(ranks_get_their_place_and_their_arguments),
        TEST(ranks_get_the_variables_of_torchrun),
        TEST(ranks_share_a_port_that_is_not_a_fixed_one),
        TEST(example_learns_on_two_ranks),
        TEST(failed_rank_is_named_and_the_others_are_ended),
        TEST(rank_that_exits_without_joining_does_not_leave_the_others_waiting),
        TEST(cause_that_every_rank_reports_is_printed_once),
        TEST(cause_that_the_peers_pass_on_is_printed_once),
        TEST(logged_culprit_is_quoted_and_not_its_witness),
        TEST(different_causes_and_private_streams_lose_no_report),
        TEST(job_restarts_afresh_until_it_succeeds),
        TEST(restarts_run_out_and_mend_no_missing_program),
        TEST(wrong_usage_gets_one_line_and_status_2),
        TEST(help_and_version_go_to_the_standard_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
