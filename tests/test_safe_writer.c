#include "safe_writer.h"

#include "support/check.h"

#define UNKNOWN "\xEF\xBF\xBD"

/* A byte at a time, as a model gives them. */
static void expect_shown(const char *bytes, const char *expected) {
    char shown[256] = "";
    safe_writer writer = {.stream = fmemopen(shown, sizeof shown, "w")};
    for (const char *byte = bytes; *byte != '\0'; byte++) {
        safe_write(&writer, byte, 1);
    }
    safe_finish(&writer);
    fclose(writer.stream);
    assert_string_equal(shown, expected);
}

static void whole_characters_pass(void **state) {
    (void)state;
    const char *text = "a\tb\n\xC3\xA9 \xE6\x97\xA5 \xF0\x9F\x99\x82";
    expect_shown(text, text);
}

static void nothing_that_controls_a_terminal_passes(void **state) {
    (void)state;
    expect_shown("\x1B[2J\a\b\x7F", UNKNOWN "[2J" UNKNOWN UNKNOWN UNKNOWN);
    expect_shown("\xC2\x9B|\x9B", UNKNOWN "|" UNKNOWN);
    expect_shown((const char[]){'\xE2', '\x80', '\xAE', '\0'}, UNKNOWN);
    expect_shown("one\r\ntwo\r", "one\ntwo");
}

static void broken_characters_are_replaced(void **state) {
    (void)state;
    expect_shown("\xE6\x97|", UNKNOWN "|");
    expect_shown("\xE6\x97", UNKNOWN);
    expect_shown("\xC0\x9B", UNKNOWN UNKNOWN);
    expect_shown("\xE0\x80\x9B", UNKNOWN);
    expect_shown("\xED\xA0\x80", UNKNOWN);
    expect_shown("\xF4\x90\x80\x80\xFF", UNKNOWN UNKNOWN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(whole_characters_pass),
        TEST(nothing_that_controls_a_terminal_passes),
        TEST(broken_characters_are_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
