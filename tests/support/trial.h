/* One collective on made-up values, and a serial model of what it must give. */
#ifndef TESTS_SUPPORT_TRIAL_H
#define TESTS_SUPPORT_TRIAL_H

#include "support/check.h"

typedef enum trial_kind {
    ALL_REDUCE,
    REDUCE,
    BROADCAST,
    REDUCE_SCATTER,
    ALL_GATHER,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    /* The last five again, with pieces of different sizes. */
    REDUCE_SCATTER_LIST,
    ALL_GATHER_LIST,
    GATHER_LIST,
    SCATTER_LIST,
    ALL_TO_ALL_LIST,
    TRIAL_KINDS
} trial_kind;

enum { TRIAL_MOST_RANKS = 8 };

typedef struct trial {
    trial_kind kind;
    ls_dtype dtype;
    ls_reduction reduction;
    int root;
    int64_t count; /* elements in a piece; at most so many in a list */
    uint64_t seed;
    bool is_in_place; /* where the kind allows it */
    void *arena;      /* trial_bytes() for the buffers, or NULL to have them allocated */

    /* Filled by trial_prepare. */
    ls_group *group;
    unsigned char *memory;
    unsigned char *before;
    ls_buffer inputs[TRIAL_MOST_RANKS];
    ls_buffer outputs[TRIAL_MOST_RANKS];
    ls_buffer input;
    ls_buffer output;
} trial;

bool trial_reduces(trial_kind kind);
bool trial_has_root(trial_kind kind);
bool reduction_suits(ls_reduction reduction, ls_dtype dtype);
size_t trial_bytes(const trial *t, int ranks);

void trial_prepare(trial *t, ls_group *group);
ls_status trial_call(const trial *t, const ls_call_opts *opts);

/* These two check every byte of the memory, and free it. */
void trial_expect_result(trial *t);
void trial_expect_untouched(trial *t);

/* All three steps, with a blocking call. */
void trial_run(trial t, ls_group *group);

/* A well-mixed hash. */
uint64_t scramble(uint64_t value);

#endif
