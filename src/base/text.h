/* Building messages in fixed buffers. Text that does not fit is cut, never overrun. */
#ifndef LS_BASE_TEXT_H
#define LS_BASE_TEXT_H

#include <lockstep/base.h>

/* A phrase returned by value, so that `f(x).text` can stand in an argument list. */
typedef struct ls__phrase {
    char text[192];
} ls__phrase;

/* Appends to the string in `buffer`, which has room for `capacity` bytes. */
void ls__text_append(char *buffer, size_t capacity, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* "1.5 GiB" and the like. */
ls__phrase ls__bytes_phrase(double bytes);

/* "signal 9 (Killed)" and the like. */
ls__phrase ls__signal_phrase(int signal_number);

#endif
