/* Printing a job's first cause once, under a launcher that is not ours.
 *
 * Once a group has failed, or after a mismatch, one rank speaks: the culprit if it has already, and
 * else the lowest that is not known to be absent. The others hold back their reports. When it has
 * exited, the launcher ends them. If that does not happen within seconds, they print after all, so
 * a cause is never lost. */
#ifndef LS_COMM_SPEAKER_H
#define LS_COMM_SPEAKER_H

#include "comm/link.h"

/* Puts ls_error_report under that rule, for this rank of the job. */
void ls__speaker_join(int job_rank);

/* Notes who is absent from a group that has failed. */
void ls__speaker_note_failure(const ls__roster *roster, const ls__failure *failure);

bool ls__speaker_has_printed(void);

#endif
