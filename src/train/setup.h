/* Everything about a run that can be checked before it starts, with no side effects. */
#ifndef LS_TRAIN_SETUP_H
#define LS_TRAIN_SETUP_H

#include <lockstep/train.h>

typedef struct ls__run_setup {
    ls_train_opts opts; /* with min_lr worked out; `model` is the next field */
    ls_gpt2_opts model;
    ls_dataset *training;
    ls_dataset *validation; /* NULL if nothing is held out */
    int64_t most_sequences; /* in any rank's micro-batch */
} ls__run_setup;

/* The data sets belong to the innermost scope. */
bool ls__run_set_up(ls__run_setup *setup, const ls_train_opts *given, int ranks);

/* Text that is equal on two ranks if their runs are, for the label of a collective. */
void ls__run_describe(const ls__run_setup *setup, char *text, size_t capacity);

#endif
