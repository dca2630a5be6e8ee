/* Dumps of real jobs, and what `lockstep trace` makes of them. */
#include <glob.h>
#include <jansson.h>
#include <time.h>

#include "support/files.h"
#include "support/mishaps.h"

#define STEP_2 "call 2 of group \"world\", all_reduce(float32 [1024], sum) \"step 2\""
#define STEP_3 "call 3 of group \"world\", all_reduce(float32 [1024], sum) \"step 3\""

static command_result trace(const char *arguments) {
    command_result result = run_command("$lockstep trace %s", arguments);
    expect_status(&result, 0);
    return result;
}

static command_result trace_hanging(int ranks, const char *name, const char *sign,
                                    const char *other_sign) {
    pid_t launcher = start_mishap("", ranks, name);
    await_status(launcher, sign);
    await_status(launcher, other_sign);
    run_command("$lockstep status %d --dump dumps", (int)launcher);
    end_mishap(launcher);
    return trace("dumps");
}

static size_t count_files(const char *pattern) {
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* ---- Diagnoses ---- */

static void mismatch_is_the_first_cause_and_is_shown_once(void **state) {
    (void)state;
    assert_int_equal(finish_mishap("", 4, "shapes"), 1);
    command_result result = trace("dumps");
    expect_contains(result.out, "the dumps of ranks 0-3 in dumps\n");
    expect_contains(result.out, "First cause: the ranks of group \"world\" disagree on call 3:\n");
    expect_contains(result.out, "first differ on call 3, as shown above.\n");
    assert_int_equal(occurrences(result.out, "float32 [1000]"), 1);
    assert_null(strstr(result.out, "Later"));
}

static void difference_that_no_rank_saw_is_found(void **state) {
    (void)state;
    command_result result = trace_hanging(3, "unseen-difference", "[4], sum)", "[4], max)");
    expect_contains(result.out, "No rank has recorded a mismatch or a failure.\n");
    expect_contains(result.out, "first differ on call 1:\n"
                                "  rank 0: all_reduce(float32 [4], sum)\n"
                                "  rank 1: all_reduce(float32 [4], max)  <- different arguments\n");
    expect_contains(result.out, "  ranks 0-1 entered it\n  rank 2 did not enter it");
}

static void killed_rank_is_dumped_by_a_peer(void **state) {
    (void)state;
    assert_int_not_equal(finish_mishap("", 2, "killed"), 0);
    command_result result = trace("dumps");
    expect_contains(result.out, "First cause: rank 1 died while rank 0 waited in " STEP_3 "\n");
    expect_contains(result.out, "Unfinished: " STEP_3 "\n  rank 0 entered it\n"
                                "  rank 1 did not enter it; it had last made " STEP_2 "\n");
    assert_true(file_holds("dumps/timeline.json", "\"all_reduce (abandoned)\""));

    run_command("rm dumps/*-rank-1.jsonl");
    result = trace("dumps");
    expect_contains(result.out, "There is no dump of rank 1.\n");
    expect_contains(result.out, "  rank 0 entered it\n  rank 1 left no dump\n");
}

static void deadlock_shows_where_each_rank_was_instead(void **state) {
    (void)state;
    assert_int_equal(finish_mishap("", 2, "deadlock"), 1);
    command_result result = trace("dumps");
    expect_contains(result.out, "First cause: deadlock: ");
    assert_int_equal(occurrences(result.out, "deadlock"), 1);
    expect_contains(result.out, "rank 1 did not enter it; it was in call 1 of group \"model\"");
    expect_contains(result.out, "rank 0 did not enter it; it was in call 1 of group \"data\"");
}

static void send_and_receive_with_different_tags_are_unmatched(void **state) {
    (void)state;
    finish_mishap("", 2, "tags");
    command_result result = trace("dumps");
    expect_contains(result.out, "  rank 0: message 1 of group \"world\", send(float32 [16], to 1, "
                                "tag 7)\n    no receive of rank 1 matches; it was in message 1");
    expect_contains(result.out, "    no send of rank 0 matches");

    run_command("sed -i 's/\"tag\":8/\"tag\":7/' dumps/*.jsonl");
    expect_contains(trace("dumps").out, "    rank 1 had begun a receive that matches\n");
}

static void wrapped_ring_and_older_job_are_mentioned(void **state) {
    (void)state;
    finish_mishap("", 4, "shapes");
    assert_int_equal(finish_mishap("LOCKSTEP_RECORDS=16", 2, "on-request"), 0);
    /* The times of the files must not matter. */
    run_command("touch $(grep -l disagree dumps/*)");
    command_result result = trace("dumps");
    expect_contains(result.out, "It is the newest job there. Older ones have 4 more dumps");
    expect_contains(result.out, "The oldest calls of ranks 0-1 are no longer on record");
    expect_contains(result.out, "The collectives on record agree, and no call is unfinished.\n");
}

/* ---- The timeline ---- */

static json_int_t integer_at(const json_t *event, const char *key) {
    assert_true(json_is_integer(json_object_get(event, key)));
    return json_integer_value(json_object_get(event, key));
}

static bool is_slice(const json_t *event) {
    return strcmp(json_string_value(json_object_get(event, "ph")), "X") == 0;
}

/* Returns the number of the rank's slices that have the name. No two on a track may overlap. */
static int count_slices(const char *path, int rank, const char *name) {
    json_t *timeline = json_load_file(path, JSON_REJECT_DUPLICATES, NULL);
    const json_t *events = json_object_get(timeline, "traceEvents");
    assert_true(json_is_array(events));
    int count = 0;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (!is_slice(event) || integer_at(event, "pid") != rank) {
            continue;
        }
        count += strcmp(json_string_value(json_object_get(event, "name")), name) == 0;
        assert_true(integer_at(event, "dur") >= 0);
        assert_true(llabs(integer_at(event, "ts") / 1000000 - time(NULL)) < 3600);
        for (size_t j = 0; j < i; j++) {
            const json_t *other = json_array_get(events, j);
            if (is_slice(other) && integer_at(other, "tid") == integer_at(event, "tid")) {
                assert_true(integer_at(other, "ts") + integer_at(other, "dur") <=
                            integer_at(event, "ts"));
            }
        }
    }
    json_decref(timeline);
    return count;
}

static void dump_on_request_gives_the_straggler_and_a_timeline(void **state) {
    (void)state;
    assert_int_equal(finish_mishap("", 2, "on-request"), 0);
    command_result result = trace("dumps");
    expect_contains(result.out, "The others waited most for rank 1: ");
    expect_contains(result.out, " of 20 collectives.\n");
    expect_contains(result.out, "Wrote dumps/timeline.json");
    assert_int_equal(count_slices("dumps/timeline.json", 0, "all_reduce"), 20);
    assert_int_equal(count_slices("dumps/timeline.json", 0, "receive"), 2);
    assert_int_equal(count_slices("dumps/timeline.json", 1, "send"), 2);

    trace("dumps --out other.json");
    assert_true(files_are_equal("other.json", "dumps/timeline.json"));
    result = run_command("$lockstep trace dumps --out job.txt/x");
    expect_status(&result, 1);
    write_text("notes.txt", "precious");
    result = run_command("$lockstep trace dumps --out notes.txt");
    expect_contains(result.err, "notes.txt exists and is not a timeline");
    assert_true(file_holds("notes.txt", "precious"));
}

static void unfinished_call_with_a_wild_label_is_in_valid_json(void **state) {
    (void)state;
    trace_hanging(2, "wild-label", "for rank 1 in call 1", " running ");
    assert_int_equal(count_slices("dumps/timeline.json", 0, "barrier (unfinished)"), 1);
    run_command("cat dumps/*.jsonl");
    char *text = read_file("stdout.txt", NULL);
    for (char *line = strtok(text, "\n"); line != NULL; line = strtok(NULL, "\n")) {
        json_t *object = json_loads(line, JSON_REJECT_DUPLICATES, NULL);
        assert_true(json_is_object(object));
        json_decref(object);
    }
    free(text);
}

/* ---- Files ---- */

#define PROCESS                                                                                    \
    "{\"type\":\"process\",\"format\":1,\"job\":\"j\",\"rank\":0,\"pid\":9,\"host\":\"h\","        \
    "\"dumped_ns\":5,\"mismatch\":\"\",\"failure\":\"caf\\u00e9 \\ud83d\\ude00 \\u001b\"}"
#define END "{\"type\":\"end\"}"

static void expect_unreadable(const char *text, const char *fragment) {
    write_text("j-rank-0.jsonl", text);
    ls_job_trace(".", NULL, stdout);
    expect_error(LS_ERR_FORMAT, fragment);
}

static void bad_file_is_refused_with_its_line_and_cause(void **state) {
    (void)state;
    expect_unreadable("", "./j-rank-0.jsonl, line 1: this is not a dump");
    expect_unreadable("{\"step\":1}\n", "line 1: this is not a dump");
    expect_unreadable("{\"type\":\"process\",\"format\":2}\n", "line 1: the dump has format 2");
    expect_unreadable(PROCESS "\n", "line 2: the dump is cut short");
    expect_unreadable(PROCESS "\n{\"type\":\"gro", "line 2: the dump is cut short, in the middle");
    expect_unreadable(PROCESS "\n{\"a\":{}}\n", "line 2: this is not a line of a dump");
    expect_unreadable(PROCESS "\n" END "\n" PROCESS, "line 3: more follows the end");
    expect_unreadable(PROCESS "\n{\"type\":\"message\",\"id\":1.5}\n", "line 2: \"id\" is missing");
    expect_unreadable(PROCESS "\n{\"type\":\"group\",\"group\":\"0123456789abcdef\",\"name\":\"\","
                              "\"ranks\":[0,4096]}\n",
                      "line 2: \"ranks\" is missing, or is not a list of ranks below 4096");
    expect_unreadable(PROCESS "\n{\"type\":\"Group\"}\n", "line 2: \"type\" is \"Group\"");
    expect_unreadable(PROCESS "\r" END "\r", "line 1: lines end in a carriage return alone");
    static char long_line[70000];
    memset(long_line, ' ', sizeof long_line - 1);
    expect_unreadable(long_line, "line 1: the line is longer than 64 KiB");
    write_bytes("j-rank-0.jsonl", "\xff\xfe{\0", 4);
    expect_refusal(run_command("$lockstep trace ."), 1, "binary, compressed or UTF-16");
    run_command("rm j-rank-0.jsonl; mkfifo j-rank-0.jsonl; mkdir empty");
    expect_refusal(run_command("$lockstep trace ."), 1, "is not a regular file");
    expect_refusal(run_command("$lockstep trace empty"), 1, "empty holds no dump");
    expect_refusal(run_command("$lockstep trace nowhere"), 1, "cannot read the folder nowhere");
    expect_refusal(run_command("$lockstep trace a b"), 2, "takes one folder");
}

static void dump_that_an_editor_or_script_has_saved_is_read(void **state) {
    (void)state;
    write_text("j-rank-0.jsonl", "\xef\xbb\xbf" PROCESS "\r\n\r\n"
                                 "{ \"more\" : [1, null, \"]\"], \"type\" : \"end\" }");
    write_text("run.jsonl", "another program's");
    expect_contains(trace(".").out, "First cause: café 😀 ?\n");
}

static void limit_on_file_size_is_an_error_and_kills_nobody(void **state) {
    (void)state;
    assert_int_equal(finish_mishap("", 2, "over-limit"), 1);
    assert_true(file_holds("job.txt", ".jsonl: File too large"));
    assert_false(file_holds("job.txt", "signal"));
    assert_int_equal(count_files("dumps/*"), 0);

    finish_mishap("", 2, "on-request");
    command_result result = run_command("ulimit -f 4; $lockstep trace dumps");
    expect_status(&result, 1);
    expect_contains(result.err, "cannot write dumps/timeline.json: File too large");
    assert_int_equal(count_files("dumps/*"), 2);
}

static void default_folder_keeps_the_newest_jobs_and_what_is_not_ours(void **state) {
    (void)state;
    expect_refusal(run_command("TMPDIR=. $lockstep trace"), 1, "no job has dumped to ./lockstep-");
    run_command("root=lockstep-$(id -u); mkdir $root elsewhere; cd $root; "
                "for i in $(seq 10 49); do mkdir j$i; touch -d @$i j$i/j$i-rank-0.jsonl; done; "
                "touch j10/notes.txt j10/kept-rank-0.jsonl; "
                "touch -d @1 ../elsewhere/link-rank-0.jsonl; ln -s ../elsewhere link");
    finish_mishap("LOCKSTEP_TRACE_DIR= TMPDIR=.", 4, "shapes");
    assert_int_equal(count_files("lockstep-*/j*/j*.jsonl"), 31);
    assert_int_equal(count_files("lockstep-*/j1[1-8]"), 0);
    assert_int_equal(count_files("lockstep-*/j10/*"), 2);
    assert_true(file_exists("elsewhere/link-rank-0.jsonl"));
    expect_contains(run_command("TMPDIR=. $lockstep trace").out,
                    "the dumps of ranks 0-3 in ./lock");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        return run_mishap(argv[1]);
    }
    prepare_for_mishaps();
    const struct CMUnitTest tests[] = {
        MISHAP_TEST(mismatch_is_the_first_cause_and_is_shown_once),
        MISHAP_TEST(difference_that_no_rank_saw_is_found),
        MISHAP_TEST(killed_rank_is_dumped_by_a_peer),
        MISHAP_TEST(deadlock_shows_where_each_rank_was_instead),
        MISHAP_TEST(send_and_receive_with_different_tags_are_unmatched),
        MISHAP_TEST(wrapped_ring_and_older_job_are_mentioned),
        MISHAP_TEST(dump_on_request_gives_the_straggler_and_a_timeline),
        MISHAP_TEST(unfinished_call_with_a_wild_label_is_in_valid_json),
        TEST(bad_file_is_refused_with_its_line_and_cause),
        TEST(dump_that_an_editor_or_script_has_saved_is_read),
        MISHAP_TEST(limit_on_file_size_is_an_error_and_kills_nobody),
        MISHAP_TEST(default_folder_keeps_the_newest_jobs_and_what_is_not_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
