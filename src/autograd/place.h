/* A tensor's place in the graph, and how that follows writes in place.
 *
 * A recorded write gives new history to the *base*, the tensor that the target is a view of, and
 * counts as a rewrite of their storage. Any handle that has not seen the latest rewrite is stale. A
 * stale view is derived from its base afresh when it is next used. A stale tensor with history but
 * no base was overwritten behind its back, as through ls_detach, and is refused. */
#ifndef LS_AUTOGRAD_PLACE_H
#define LS_AUTOGRAD_PLACE_H

#include "autograd/node.h"

/* Where a tensor's gradient goes: nowhere if it is NULL or needs none, or after an error. */
ls__edge ls__place_of(const char *op, const ls_tensor *tensor);

/* Gives a fresh handle its place. */
void ls__place_at(ls_tensor *tensor, ls__edge place);

/* The same, but takes over the caller's reference to the node. */
void ls__place_taking(ls_tensor *tensor, ls__edge place);

/* Notes that a fresh handle shares the storage of `viewed`. */
void ls__note_view(ls_tensor *view, ls_tensor *viewed);

/* Whether writing over `target` has to be recorded, even if what is written needs no gradient. */
bool ls__has_history(const ls_tensor *target);

/* False, with an error that says why, if a write over `target` cannot be recorded. */
bool ls__can_rewrite(const char *op, const ls_tensor *target);

/* Writes `value`, broadcast and converted, over `target`, and records that. The two share no
 * memory. A failure writes nothing. */
void ls__rewrite(const char *op, ls_tensor *target, ls_tensor *value);

#endif
