/* The command line's parser: switches, and where operands may stand. */
#include "flags.h"
#include "support/check.h"

/* Parses the words of `line`, and describes the result as "ranks json operand...", or "refused". */
static const char *parsed(bool mixes_operands, const char *line) {
    static char result[256];
    char words[256];
    char *argv[16] = {"command"};
    int argc = 1;
    snprintf(words, sizeof words, "%s", line);
    for (char *rest = words; rest != NULL;) {
        argv[argc++] = strsep(&rest, " ");
    }
    int64_t ranks = 1;
    bool json = false;
    const flag flags[] = {
        {"--ranks", "N", "how many", .integer = &ranks, .alias = "-n"},
        {"--json", NULL, "print JSON", .on = &json},
    };
    const command_syntax syntax = {.name = "command",
                                   .flags = flags,
                                   .flag_count = COUNT(flags),
                                   .takes_operands = !mixes_operands,
                                   .mixes_operands = mixes_operands};
    int status = 0;
    int first = parse_flags(&syntax, argc, argv, &status);
    snprintf(result, sizeof result, "%d %s", (int)ranks, json ? "on" : "off");
    for (int at = first; at < argc; at++) {
        snprintf(result + strlen(result), sizeof result - strlen(result), " %s", argv[at]);
    }
    return first == 0 ? "refused" : result;
}

static void switch_takes_no_value(void **state) {
    (void)state;
    assert_string_equal(parsed(false, "--json a"), "1 on a");
    assert_string_equal(parsed(false, "--json=yes"), "refused");
    assert_string_equal(parsed(false, "-n --json"), "refused");
}

static void flags_end_at_the_first_operand(void **state) {
    (void)state;
    assert_string_equal(parsed(false, "-n 2 a --json -n 3"), "2 off a --json -n 3");
    assert_string_equal(parsed(false, "-- --json"), "1 off --json");
}

static void flags_may_follow_operands_where_a_command_asks(void **state) {
    (void)state;
    assert_string_equal(parsed(true, "a -n 2 b --json c"), "2 on a b c");
    assert_string_equal(parsed(true, "a b --ranks=3 -- --json c"), "3 off a b --json c");
    assert_string_equal(parsed(true, "--json"), "1 on");
    assert_string_equal(parsed(true, "a --jsno"), "refused");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(switch_takes_no_value),
        TEST(flags_end_at_the_first_operand),
        TEST(flags_may_follow_operands_where_a_command_asks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
