/* The file of a file store: a log of changes, which each process replays into its own table. */
#ifndef LS_COMM_STORE_JOURNAL_H
#define LS_COMM_STORE_JOURNAL_H

#include "comm/store/table.h"

/* For one thread at a time. Each call that returns false or NULL leaves an error. */
typedef struct ls__journal ls__journal;

/* Makes the file if it is absent. Its contents are judged by the first ls__journal_lock. */
ls__journal *ls__journal_new(const char *path);
void ls__journal_destroy(ls__journal *journal);

/* Takes the file from all other users, and applies to `table` what they have written since. */
bool ls__journal_lock(ls__journal *journal, ls__table *table, double deadline);
void ls__journal_unlock(ls__journal *journal);

/* Adds a change to the locked file, whole or not at all, and then to `table`. */
bool ls__journal_write(ls__journal *journal, ls__table *table, const ls__change *change);

#endif
