/* Keeps the page "My job hangs" true. A comment before each of its reports names a mishap, which is
 * run here, and each line of the report must be one that the job or the command really prints. */
#include <jansson.h>

#include "base/clock.h"
#include "support/files.h"
#include "support/mishaps.h"

static const char marker[] = "<!-- mishap: ";
static const char fence[] = "```text\n";

/* What differs from run to run: pids, hosts, keys, times, and which rank reports first. */
static const char blur[] = "s/^lockstep: rank [0-9]+: /lockstep: rank N: /\n"
                           "s/pid [0-9]+/pid P/g\n"
                           "s/pid P on [^)]*/pid P on HOST/\n"
                           "s/^Job [0-9a-f-]+/Job KEY/\n"
                           "s/^( +[0-9]+) +[0-9]+ /\\1 P /\n"
                           "s/ +[0-9.]+ m?s\\b/ T/g\n"
                           "s/most for rank [0-9]+(.*) last to [0-9]+/most for rank N\\1/\n"
                           "/^(\\$ .*|\\.\\.\\.|)$/d\n";

/* Leaves in `out` the lines of the report that are not in real.txt. */
static command_result compare(const char *report, pid_t launcher) {
    char source[64] = "cat job.txt";
    if (strncmp(report, "$ lockstep status", 17) == 0) {
        snprintf(source, sizeof source, "$lockstep status %d", (int)launcher);
    } else if (strncmp(report, "$ lockstep trace", 16) == 0) {
        snprintf(source, sizeof source, "$lockstep trace dumps");
    }
    write_text("report.txt", report);
    return run_command("%s >real.txt 2>&1; sed -Ef blur.sed real.txt >blurred.txt; "
                       "sed -Ef blur.sed report.txt | grep -vxFf blurred.txt",
                       source);
}

/* `recipe` is "RANKS NAME VARIABLES -->". */
static void check_report(const char *recipe, const char *report) {
    char *rest = NULL;
    int ranks = (int)strtol(recipe, &rest, 10);
    char name[32];
    char variables[128];
    int length = snprintf(name, sizeof name, "%.*s", (int)strcspn(rest + 1, " "), rest + 1);
    rest += 1 + length;
    snprintf(variables, sizeof variables, "%.*s", (int)(strstr(rest, "-->") - rest), rest);
    run_command("rm -rf dumps");
    pid_t launcher = start_mishap(variables, ranks, name);
    double start = ls__now();
    command_result result;
    do {
        ls__sleep(0.02);
        result = compare(report, launcher);
        assert_string_equal(result.err, "");
    } while (result.out[0] != '\0' && ls__now() - start < 30);
    end_mishap(launcher);
    if (result.out[0] != '\0') {
        fail_msg("the page has\n%sbut \"%s\" prints\n%s", result.out, name,
                 run_command("cat real.txt").out);
    }
}

static void every_report_on_the_page_is_really_printed(void **state) {
    (void)state;
    write_text("blur.sed", blur);
    char *page = read_file(HANGS_PAGE, NULL);
    assert_true(occurrences(page, marker) > 0);
    assert_int_equal(occurrences(page, marker), occurrences(page, fence));
    for (char *at = strstr(page, marker); at != NULL; at = strstr(at + 1, marker)) {
        const char *start = strstr(at, fence) + strlen(fence);
        char report[2048];
        snprintf(report, sizeof report, "%.*s", (int)(strstr(start, "```") - start), start);
        check_report(at + strlen(marker), report);
    }
    free(page);
}

static void every_key_of_a_dump_is_on_the_page(void **state) {
    (void)state;
    finish_mishap("", 2, "message");
    command_result dumps = run_command("cat dumps/*.jsonl");
    expect_contains(dumps.out, "\"peer\"");
    for (char *line = strtok(dumps.out, "\n"); line != NULL; line = strtok(NULL, "\n")) {
        json_t *object = json_loads(line, 0, NULL);
        assert_true(json_is_object(object));
        for (void *at = json_object_iter(object); at != NULL;
             at = json_object_iter_next(object, at)) {
            char key[64];
            snprintf(key, sizeof key, "`%s`", json_object_iter_key(at));
            if (!file_holds(HANGS_PAGE, key)) {
                fail_msg("the page does not explain %s", key);
            }
        }
        json_decref(object);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) {
        return run_mishap(argv[1]);
    }
    prepare_for_mishaps();
    const struct CMUnitTest tests[] = {
        MISHAP_TEST(every_report_on_the_page_is_really_printed),
        MISHAP_TEST(every_key_of_a_dump_is_on_the_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
