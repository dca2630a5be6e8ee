/* What the command says on the standard error. */
#ifndef LOCKSTEP_CLI_TERMINAL_H
#define LOCKSTEP_CLI_TERMINAL_H

#include <stdbool.h>

/* Whether the standard error is a terminal on which a line can be drawn again. */
bool can_redraw_lines(void);

/* "lockstep: MESSAGE" on the standard error, over any progress bar. */
void print_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reports the library's pending error, if any, and returns the exit status. A rank leaves the
 * printing to its launcher, so that the job's first cause appears once. */
int exit_status_of_error(void);

#endif
