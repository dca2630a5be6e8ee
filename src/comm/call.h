/* The fingerprint of a collective call, and the check that all ranks made the same one. */
#ifndef LS_COMM_CALL_H
#define LS_COMM_CALL_H

#include <lockstep/comm.h>

#include "base/text.h"

typedef enum ls__call_kind {
    LS__ALL_REDUCE,
    LS__BROADCAST,
    LS__BARRIER,
    LS__DUPLICATE
} ls__call_kind;

/* Plain data of a fixed size, which transports carry between ranks beside the first bytes of the
 * payload. Fields that a kind of call does not use are 0. */
typedef struct ls__call {
    uint64_t sequence; /* counts the group's calls from 1 */
    uint64_t label_hash;
    double weight; /* the one field on which ranks may differ */
    ls__call_kind kind;
    ls_dtype dtype;
    ls_reduction reduction;
    int root;
    /* This rank's arguments were invalid. It takes part all the same, or its next call would pair
     * with the one that its peers are in. */
    bool refused;
    ls_shape shape;
    char label[88]; /* the end of a longer one; the hash covers all of it */
} ls__call;

void ls__call_set_label(ls__call *call, const char *label);

const char *ls__call_kind_name(ls__call_kind kind);

/* `all_reduce(float32 [4], sum) "loss"` */
ls__phrase ls__call_phrase(const ls__call *call);

/* Compares the calls of ranks 0 to size - 1. If they differ, returns false with an
 * LS_ERR_MISMATCH whose text is the same on every rank. */
bool ls__calls_agree(const char *group_name, const ls__call *const *calls, int size);

#endif
