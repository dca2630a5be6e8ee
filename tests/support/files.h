#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include "support/check.h"

void write_bytes(const char *path, const void *bytes, size_t count);
void write_text(const char *path, const char *text);

/* About `bytes` of made-up sentences, which a small model can learn something from. */
void write_corpus(const char *path, size_t bytes);

/* The file's bytes and a final 0, to be freed by the caller. `count` may be NULL. */
char *read_file(const char *path, size_t *count);

bool file_exists(const char *path);
bool files_are_equal(const char *a, const char *b);
bool file_holds(const char *path, const char *text);

/* Replaces the first occurrence, which must exist. */
void replace_in_file(const char *path, const char *old, const char *replacement);

#endif
