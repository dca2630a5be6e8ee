/* Text for people to read. Labels, names and dumps may hold any bytes. */
#ifndef LS_COMM_RECORDER_WORDS_H
#define LS_COMM_RECORDER_WORDS_H

#include "comm/roster.h"

/* The bytes in the UTF-8 character at `text`, or 0 if it is malformed. */
int ls__character_length(const char *text);

/* Replaces with '?' each byte that is not UTF-8, or that could control a terminal or end a line. */
void ls__make_printable(char *text);

/* Like fprintf, but makes each line printable, and cuts the whole at 8 KiB. */
void ls__say(FILE *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Flushes what was said, and makes it an error if any of it was lost. */
void ls__finish_saying(FILE *out);

/* "40 ms", "12.5 s" or "31 min". */
ls__phrase ls__duration_phrase(double seconds);

int ls__rank_set_count(const ls__rank_set *set);

/* `one` for a set of one rank, else `many`. */
const char *ls__verb_for(const ls__rank_set *set, const char *one, const char *many);

#endif
