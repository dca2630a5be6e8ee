/* Writing pages to files: JSON Lines, one file to a rank. docs/my-job-hangs.md gives the format. */
#ifndef LS_COMM_RECORDER_DUMP_H
#define LS_COMM_RECORDER_DUMP_H

#include "comm/recorder/page.h"

enum { LS__DUMP_FORMAT = 1 };

extern const char *const ls__record_state_names[LS__RECORD_STATES];

/* Writes JOB-rank-N.jsonl in `folder`, or where the environment says if that is NULL. */
bool ls__dump_page(const ls__page *page, const char *folder);

/* These two leave the thread's error as it is, and do nothing for a group of one. */

/* Notes a mismatch or the group's failure on the page, and dumps it if that is news. */
void ls__dump_after_error(const ls__roster *roster, const ls__error *error);

/* Dumps the pages of a few ranks that cannot do it themselves. */
void ls__dump_absent_ranks(const ls__roster *roster, const ls__rank_set *absent);

#endif
