/* Flat JSON objects, one to a line. The communication library links nothing but libc, and its dumps
 * need no more than this. */
#ifndef LS_COMM_RECORDER_JSON_H
#define LS_COMM_RECORDER_JSON_H

#include "comm/roster.h"

/* Writes a string in quotes. Bytes that are not UTF-8 become '?'. */
void ls__json_put_text(FILE *file, const char *text);

/* Writes `,"key":value`. */
void ls__json_put_text_field(FILE *file, const char *key, const char *text);
void ls__json_put_integer_field(FILE *file, const char *key, int64_t value);

enum { LS__MOST_JSON_FIELDS = 64 };

/* Points into the line that it was made from. */
typedef struct ls__json_object {
    int count;
    const char *keys[LS__MOST_JSON_FIELDS]; /* each at its opening quote */
    const char *values[LS__MOST_JSON_FIELDS];
} ls__json_object;

/* False unless the line is one whole object, whose values are scalars or lists of scalars. */
bool ls__json_split(const char *line, ls__json_object *object);

/* These are false if the key is absent or holds something else. A long text is cut. */
bool ls__json_get_text(const ls__json_object *object, const char *key, char *text, size_t capacity);
bool ls__json_get_integer(const ls__json_object *object, const char *key, int64_t *value);
bool ls__json_get_ranks(const ls__json_object *object, const char *key, ls__rank_set *ranks);

#endif
