/* Printing text that comes from a model, a file or the command line, and so may be any bytes. */
#ifndef LOCKSTEP_CLI_SAFE_WRITER_H
#define LOCKSTEP_CLI_SAFE_WRITER_H

#include <stdint.h>
#include <stdio.h>

/* Lets through only whole UTF-8 characters that cannot control a terminal, and newlines and tabs.
 * It drops carriage returns, and shows everything else as U+FFFD. Set `stream`, and zero the rest.
 */
typedef struct safe_writer {
    FILE *stream;
    uint32_t held; /* the bytes so far of an unfinished character, the first one highest */
    int held_count;
    int held_length; /* that it will have */
} safe_writer;

void safe_write(safe_writer *writer, const char *bytes, size_t count);

/* Shows one U+FFFD, for something that has no bytes. */
void safe_write_unknown(safe_writer *writer);

/* Shows what is left of an unfinished character. */
void safe_finish(safe_writer *writer);

#endif
