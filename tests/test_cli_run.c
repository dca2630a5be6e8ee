/* `lockstep run`, and the command line's general manners. */
#include <signal.h>

#include "support/files.h"
#include "support/process.h"

static pid_t pid_in(const char *path) {
    wait_for_text(path, "\n");
    char *text = read_file(path, NULL);
    pid_t pid = (pid_t)strtol(text, NULL, 10);
    free(text);
    assert_true(pid > 1);
    return pid;
}

static void ranks_get_their_place_and_their_arguments(void **state) {
    (void)state;
    command_result result = run_command(
        "echo input | RANK=9 $lockstep run -n3 sh -c "
        "'echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE \"$1\" $(cat) >r$RANK' sh '--a  b'");
    expect_status(&result, 0);
    assert_true(file_holds("r0", "0/3 0/3 --a  b input\n"));
    assert_true(file_holds("r2", "2/3 2/3 --a  b\n"));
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
        "sleep 1000 & echo $! >child; wait; fi; until [ -s child ]; do sleep 0.01; done; exit 7'");
    expect_refusal(result, 1, ") exited with status 7");
    expect_contains(result.err, "rank 1 (pid ");
    wait_until_gone(pid_in("child"));
}

static void rank_that_exits_without_joining_does_not_leave_the_others_waiting(void **state) {
    (void)state;
    for (int absent = 0; absent < 2; absent++) {
        command_result result = run_command(
            "$lockstep run -n 2 sh -c '[ $RANK = %d ] || exec \"%s\"'", absent, REGRESSION_EXAMPLE);
        expect_status(&result, 1);
        expect_contains(result.err, absent == 0 ? "lockstep: rank 0 ended before it joined"
                                                : "lockstep: rank 1 ended before it joined");
    }
}

static pid_t start_stubborn_job(void) {
    return start_command("exec $lockstep run -n 2 sh -c "
                         "'trap \"echo got it >signal$RANK\" INT TERM; echo $$ >pid$RANK; "
                         "while :; do sleep 0.01; done 2>/dev/null'");
}

static void signals_are_passed_on_and_a_second_one_kills(void **state) {
    (void)state;
    pid_t launcher = start_stubborn_job();
    pid_t ranks[] = {pid_in("pid0"), pid_in("pid1")};
    kill(launcher, SIGINT);
    wait_for_text("signal0", "got it");
    wait_for_text("signal1", "got it");
    kill(launcher, SIGTERM);
    expect_refusal(finish_command(launcher), 128 + SIGINT, "stopped by signal 2");
    wait_until_gone(ranks[0]);
    wait_until_gone(ranks[1]);
}

static void ranks_die_with_a_killed_launcher(void **state) {
    (void)state;
    pid_t launcher = start_stubborn_job();
    pid_t ranks[] = {pid_in("pid0"), pid_in("pid1")};
    kill(launcher, SIGKILL);
    assert_int_equal(finish_command(launcher).status, 128 + SIGKILL);
    wait_until_gone(ranks[0]);
    wait_until_gone(ranks[1]);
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
        TEST(example_learns_on_two_ranks),
        TEST(failed_rank_is_named_and_the_others_are_ended),
        TEST(rank_that_exits_without_joining_does_not_leave_the_others_waiting),
        TEST(signals_are_passed_on_and_a_second_one_kills),
        TEST(ranks_die_with_a_killed_launcher),
        TEST(wrong_usage_gets_one_line_and_status_2),
        TEST(help_and_version_go_to_the_standard_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
