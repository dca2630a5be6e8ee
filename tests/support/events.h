/* A log of what the hooks and callbacks of a test did, a letter each. */
#ifndef TESTS_SUPPORT_EVENTS_H
#define TESTS_SUPPORT_EVENTS_H

#include "support/check.h"

/* Each takes a string as its user pointer, and logs its first letter. */
void note(void *letter);
ls_tensor *note_grad(ls_tensor *grad, void *letter);
void note_stored(ls_tensor *grad, void *letter);
void note_node(const ls_node_grads *grads, void *letter);

/* Also empties the log. */
void expect_events(const char *expected);

/* A hook that multiplies the gradient by 10. */
ls_tensor *times_ten(ls_tensor *grad, void *user);

/* ls_grad for one input. */
ls_tensor *grad_of(ls_tensor *root, ls_tensor *input, const ls_grad_opts *opts);

/* The same, of the sum of `root`, as a graph that can be differentiated again. */
ls_tensor *derivative(ls_tensor *root, ls_tensor *input);

#endif
