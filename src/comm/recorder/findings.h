/* What the dumps of a job show when they are laid side by side. Each finding is printed after an
 * empty line. */
#ifndef LS_COMM_RECORDER_FINDINGS_H
#define LS_COMM_RECORDER_FINDINGS_H

#include "comm/recorder/history.h"

/* Prints each group's first collective that ranks differ on, and its first unfinished one. A
 * mismatch that `told` describes is not shown again. Returns the number of findings. */
int ls__tell_broken_collectives(const ls__history *history, const char *told, FILE *out);

/* Prints the sends and receives that never ended, and returns their number. */
int ls__tell_unfinished_messages(const ls__history *history, FILE *out);

/* Prints the rank that the others waited for most. */
void ls__tell_straggler(const ls__history *history, FILE *out);

#endif
