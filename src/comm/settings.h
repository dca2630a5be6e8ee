/* The process's debug level and hooks. */
#ifndef LS_COMM_SETTINGS_H
#define LS_COMM_SETTINGS_H

#include "comm/roster.h"

ls_comm_hooks ls__hooks(void);

/* For a rank of a job that some launcher started, where a silent wait would be the greater harm. */
void ls__notes_turn_on(void);

/* Seconds between notes about a slow rank of this group, or 0 if nobody wants notes. */
double ls__note_period(const ls__roster *roster);

/* To the hook if there is one, else to stderr. Callers check first that notes are wanted. */
void ls__note(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
