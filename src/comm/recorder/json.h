/* Flat JSON objects, one to a line. The communication library links nothing but libc, and its dumps
 * need no more than this. */
#ifndef LS_COMM_RECORDER_JSON_H
#define LS_COMM_RECORDER_JSON_H

#include <lockstep/base.h>

/* Writes a string in quotes. Bytes that are not UTF-8 become '?'. */
void ls__json_put_text(FILE *file, const char *text);

/* Writes `,"key":value`. */
void ls__json_put_text_field(FILE *file, const char *key, const char *text);
void ls__json_put_integer_field(FILE *file, const char *key, int64_t value);

/* Where the value of `key` starts in the line, or NULL. */
const char *ls__json_find(const char *line, const char *key);

/* False if the key is absent or holds something else. A long text is cut, and control characters
 * but for newline become '?', so that it is safe to print. */
bool ls__json_get_text(const char *line, const char *key, char *text, size_t capacity);
bool ls__json_get_integer(const char *line, const char *key, int64_t *value);

#endif
