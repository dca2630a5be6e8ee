/* Finding the word that a mistyped one was meant to be. */
#ifndef LOCKSTEP_CLI_SPELLING_H
#define LOCKSTEP_CLI_SPELLING_H

/* Starts zeroed. `word` stays NULL unless a candidate is close. */
typedef struct suggestion {
    const char *word;
    int distance;
} suggestion;

void consider_spelling(suggestion *best, const char *typed, const char *candidate);

#endif
