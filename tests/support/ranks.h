/* Tests whose body runs in several processes. The test program starts copies of itself, with no
 * launcher to end them, so each rank has to find out for itself what became of the others. */
#ifndef TESTS_SUPPORT_RANKS_H
#define TESTS_SUPPORT_RANKS_H

#include "support/check.h"

typedef struct rank_test {
    const char *name;
    void (*body)(ls_group *world);
    int ranks;
    int victim; /* a rank other than 0 that is meant to be killed, or 0 */
} rank_test;

#define ON_RANKS(ranks, body)                                                                      \
    { #body " on " #ranks, body, ranks, 0 }
#define KILLING_RANK(victim, ranks, body)                                                          \
    { #body " on " #ranks, body, ranks, victim }

/* The whole of a test program's main. */
int run_rank_tests(int argc, char **argv, const rank_test *tests, size_t count);

#endif
