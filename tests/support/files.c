#include "support/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/philox.h"

void write_bytes(const char *path, const void *bytes, size_t count) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, count, file), count);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

void write_corpus(const char *path, size_t bytes) {
    static const char *const words[] = {"the ",   "rank ", "waits ", "for ",  "every ", "sum ",
                                        "and ",   "then ", "steps ", "on.\n", "a ",     "bucket ",
                                        "fills ", "in ",   "order ", "again "};
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (uint64_t i = 0; (size_t)ftell(file) < bytes; i++) {
        fputs(words[ls__random_word((ls__random_key){0}, i) % COUNT(words)], file);
    }
    assert_int_equal(fclose(file), 0);
}

char *read_file(const char *path, size_t *count) {
    struct stat status = {0};
    assert_int_equal(stat(path, &status), 0);
    size_t size = (size_t)status.st_size;
    char *bytes = calloc(size + 1, 1);
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    /* Another process may be rewriting it, so the size is only a bound. */
    size = fread(bytes, 1, size, file);
    fclose(file);
    if (count != NULL) {
        *count = size;
    }
    return bytes;
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool files_are_equal(const char *a, const char *b) {
    size_t count_a = 0;
    size_t count_b = 0;
    char *bytes_a = read_file(a, &count_a);
    char *bytes_b = read_file(b, &count_b);
    bool equal = count_a == count_b && memcmp(bytes_a, bytes_b, count_a) == 0;
    free(bytes_a);
    free(bytes_b);
    return equal;
}

bool file_holds(const char *path, const char *text) {
    if (!file_exists(path)) {
        return false;
    }
    char *bytes = read_file(path, NULL);
    bool holds = strstr(bytes, text) != NULL;
    free(bytes);
    return holds;
}

void replace_in_file(const char *path, const char *old, const char *replacement) {
    size_t count = 0;
    char *bytes = read_file(path, &count);
    const char *found = memmem(bytes, count, old, strlen(old));
    assert_non_null(found);
    size_t before = (size_t)(found - bytes);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fwrite(bytes, 1, before, file);
    fputs(replacement, file);
    fwrite(bytes + before + strlen(old), 1, count - before - strlen(old), file);
    assert_int_equal(fclose(file), 0);
    free(bytes);
}
