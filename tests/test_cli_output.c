/* Where `lockstep run` sends its ranks' output. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/files.h"
#include "support/jobs.h"

#define SPEAK "sh -c 'echo out$RANK; echo err$RANK >&2'"

static void logs_hold_each_stream_and_are_never_overwritten(void **state) {
    (void)state;
    command_result result = run_command("$lockstep run -n 2 --log-dir a/logs " SPEAK);
    expect_refusal(result, 0, "lockstep: logs are in a/logs/run_1\n");
    result = run_command("$lockstep run -n 1 --log-dir a/logs/ --max-restarts 1 "
                         "sh -c 'echo try $TORCHELASTIC_RESTART_COUNT; exit 4'");
    expect_contains(result.err, "status 4; see a/logs/run_2/attempt_1/0/stderr.log\n");
    result = run_command("cd a/logs; cat run_1/attempt_0/?/stdout.log run_1/attempt_0/?/stderr.log "
                         "run_2/attempt_?/0/stdout.log");
    assert_string_equal(result.out, "out0\nout1\nerr0\nerr1\ntry 0\ntry 1\n");
}

static void tee_shows_what_it_logs(void **state) {
    (void)state;
    command_result result = run_command("$lockstep run -n 2 --log-dir logs --tee " SPEAK " | sort");
    assert_string_equal(result.out, "[rank 0] out0\n[rank 1] out1\n");
    expect_contains(result.err, "[rank 1] err1\n");
    assert_true(file_holds("logs/run_1/attempt_0/1/stdout.log", "out1\n"));
}

static void filter_affects_the_console_only(void **state) {
    (void)state;
    command_result result =
        run_command("$lockstep run -n 3 --log-dir logs --show 1:stdout,2:stderr " SPEAK);
    assert_string_equal(result.out, "[rank 1] out1\n");
    assert_string_equal(result.err, "lockstep: logs are in logs/run_1\n[rank 2] err2\n");
    assert_true(file_holds("logs/run_1/attempt_0/0/stderr.log", "err0\n"));
    result = run_command("$lockstep run -n 4 --show 0,2-3:stdout,all:stderr " SPEAK " | sort");
    assert_string_equal(result.out, "out0\nout2\nout3\n");
    assert_int_equal(occurrences(result.err, "err"), 4);
    expect_refusal(run_command("$lockstep run -n 2 --show 0 sh -c 'exit $RANK'"), 1, "not shown");
}

static void lines_appear_while_the_job_runs(void **state) {
    (void)state;
    static const char *const ways[] = {"--tag", "--log-dir logs --tee"};
    for (size_t i = 0; i < COUNT(ways); i++) {
        pid_t launcher = start_command(
            "exec $lockstep run -n 1 %s sh -c 'echo early; exec sleep 1000'", ways[i]);
        wait_for_text("stdout.txt", "[rank 0] early\n");
        kill(launcher, SIGTERM);
        assert_int_equal(finish_command(launcher).status, 128 + SIGTERM);
    }
}

/* Each line is written in three pieces, and is too long for a pipe to keep whole. */
static void lines_are_never_mixed(void **state) {
    (void)state;
    write_text("rank",
               "half=$(printf %03000d 0 | tr 0 $RANK)\n"
               "talk() { for i in $(seq 100); do printf $half; printf $half; echo; done; }\n"
               "talk >&2 & talk; wait\n");
    static const char *const ways[] = {"--tag", "--log-dir logs --tee"};
    for (size_t i = 0; i < COUNT(ways); i++) {
        command_result result =
            run_command("$lockstep run -n 3 %s sh rank 2>&1 | grep -v ^lockstep | sort | uniq -c | "
                        "awk '{ print $1, $3, length($4), $4 ~ /^(0+|1+|2+)$/ }'",
                        ways[i]);
        assert_string_equal(result.out, "200 0] 6000 1\n200 1] 6000 1\n200 2] 6000 1\n");
    }
}

static void odd_line_ends_and_endless_lines_are_shown(void **state) {
    (void)state;
    command_result result =
        run_command("$lockstep run -n 1 --tag printf 'dos\\r\\n\\n\\r10%%%%\\r20%%%%\\nunended'");
    assert_string_equal(result.out,
                        "[rank 0] dos\n[rank 0] \n[rank 0] 10%\n[rank 0] 20%\n[rank 0] unended\n");
    result = run_command("$lockstep run -n 1 --tag printf %%0140000d 0 | awk '{print length($3)}'");
    assert_string_equal(result.out, "65536\n65536\n8928\n");
}

/* A pipe named "console" that nobody reads. */
static int stall_console(void) {
    assert_int_equal(mkfifo("console", 0600), 0);
    return open("console", O_RDWR | O_CLOEXEC);
}

static void stalled_console_hides_no_failure(void **state) {
    (void)state;
    int console = stall_console();
    command_result result =
        run_command("$lockstep run -n 2 --tag --grace 0 --failure-grace 0 sh -c '"
                    "if [ $RANK = 0 ]; then seq 15000; echo >full; exec yes; fi; "
                    "until [ -e full ]; do sleep 0.01; done; exit 5' >console");
    close(console);
    expect_refusal(result, 1, ") exited with status 5");
}

static void stalled_console_does_not_keep_a_signalled_launcher(void **state) {
    (void)state;
    int console = stall_console();
    pid_t launcher = start_command("exec $lockstep run -n 1 --tag --grace 0 sh -c "
                                   "'seq 15000; echo $$ >pid; exec yes' >console 2>&1");
    pid_t rank = pid_in("pid");
    kill(launcher, SIGTERM);
    assert_int_equal(wait_for_child(launcher), 128 + SIGTERM);
    wait_until_gone(rank);
    close(console);
}

static void stalled_console_loses_no_logged_line_and_owns_up_to_others(void **state) {
    (void)state;
    int console = stall_console();
    command_result result =
        run_command("$lockstep run -n 1 --grace 0 --log-dir logs --tee seq 200000 >console");
    expect_status(&result, 0);
    assert_true(file_holds("logs/run_1/attempt_0/0/stdout.log", "\n200000\n"));
    result = run_command("$lockstep run -n 1 --grace 0 --tag seq 5000 >console");
    expect_refusal(result, 1, "last lines are lost");
    close(console);
}

static void closed_console_ends_only_ranks_that_have_no_log(void **state) {
    (void)state;
    command_result result = run_command("$lockstep run -n 1 --tag yes | head -n 1");
    assert_string_equal(result.out, "[rank 0] y\n");
    expect_contains(result.err, "was killed by signal 13");
    result = run_command("{ $lockstep run -n 1 --log-dir logs --tee seq 200000; echo $? >status; } "
                         "| head -n 1");
    assert_string_equal(result.out, "[rank 0] 1\n");
    assert_true(file_holds("status", "0\n"));
    assert_true(file_holds("logs/run_1/attempt_0/0/stdout.log", "\n200000\n"));
    expect_refusal(run_command("$lockstep run -n 1 --tag echo >/dev/full"), 1, "No space left");
}

static void wrong_output_flags_start_nothing(void **state) {
    (void)state;
    static const char *const lists[] = {"''", "x", "0,", "1-0", "-1", "0:both", "0:stdout:stderr"};
    for (size_t i = 0; i < COUNT(lists); i++) {
        expect_refusal(run_command("$lockstep run -n 2 --log-dir logs --show=%s echo", lists[i]), 2,
                       "must be a list such as");
    }
    expect_refusal(run_command("$lockstep run -n 2 --show 0-2 echo"), 2, "the last rank is 1");
    expect_refusal(run_command("$lockstep run -n 2 --tee echo"), 2, "--tee needs --log-dir");
    expect_refusal(run_command("$lockstep run -n 2 --log-dir '' echo"), 2, "name is empty");
    assert_false(file_exists("logs"));
    write_text("file", "precious");
    expect_refusal(run_command("$lockstep run -n 2 --log-dir file echo"), 1,
                   "cannot write to the log folder file: Not a directory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(logs_hold_each_stream_and_are_never_overwritten),
        TEST(tee_shows_what_it_logs),
        TEST(filter_affects_the_console_only),
        TEST(lines_appear_while_the_job_runs),
        TEST(lines_are_never_mixed),
        TEST(odd_line_ends_and_endless_lines_are_shown),
        TEST(stalled_console_hides_no_failure),
        TEST(stalled_console_does_not_keep_a_signalled_launcher),
        TEST(stalled_console_loses_no_logged_line_and_owns_up_to_others),
        TEST(closed_console_ends_only_ranks_that_have_no_log),
        TEST(wrong_output_flags_start_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
