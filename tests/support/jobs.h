/* Looking at a launcher's job from outside. */
#ifndef TESTS_SUPPORT_JOBS_H
#define TESTS_SUPPORT_JOBS_H

#include "support/process.h"

/* Waits for the file to hold a line, and returns the process id on it. */
pid_t pid_in(const char *path);

int occurrences(const char *text, const char *fragment);

/* Puts this test program's path in $self, for commands that start it as a rank. */
void name_self(void);

#endif
