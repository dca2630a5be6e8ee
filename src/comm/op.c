#include "comm/op.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

ls__piece ls__comm_op_nth_piece(const ls__comm_op *op, const ls__side *side, int rank) {
    if (side->layout == LS__LISTED_PIECES) {
        return ls__piece_of(&side->list[rank]);
    }
    if (side->memory.size == 0) {
        return (ls__piece){NULL, 0};
    }
    int64_t count = side->memory.size / side->grain;
    int64_t start = ls__part_start(count, op->ranks, rank) * side->grain;
    int64_t end = ls__part_start(count, op->ranks, rank + 1) * side->grain;
    return (ls__piece){side->memory.data + start, end - start};
}

const ls_shape *ls__comm_op_shape(const ls__comm_op *op, const ls__side *side, int rank) {
    return side->layout == LS__LISTED_PIECES ? &side->list[rank].shape : &op->call.shape;
}

static inline int64_t longest_piece(const ls__comm_op *op, const ls__side *side) {
    if (side->layout != LS__LISTED_PIECES) {
        return side->layout == LS__CUT_PIECES ? ls__comm_op_piece(op, side, 0).size
                                              : side->memory.size;
    }
    int64_t longest = 0;
    for (int rank = 0; rank < op->ranks; rank++) {
        longest = ls__max(longest, ls__comm_op_piece(op, side, rank).size);
    }
    return longest;
}

/* These hashes are added, so each is mixed twice more: sums of weak ones could cancel. */
static uint64_t pair_hash(int sender, int receiver, const ls_shape *shape) {
    uint64_t pair = ls__mix(1, (uint64_t)sender << 32 | (uint64_t)receiver);
    return ls__mix(ls__mix(ls__mix_shape(pair, shape), 0), 0);
}

static uint64_t balance_of(const ls__comm_op *op) {
    uint64_t balance = 0;
    for (int peer = 0; peer < op->ranks; peer++) {
        if (ls__side_has(&op->sends, peer)) {
            balance += pair_hash(op->rank, peer, ls__comm_op_shape(op, &op->sends, peer));
        }
        if (ls__side_has(&op->receives, peer)) {
            balance -= pair_hash(peer, op->rank, ls__comm_op_shape(op, &op->receives, peer));
        }
    }
    return balance;
}

void ls__comm_op_seal(ls__comm_op *op) {
    ls__print *print = &op->print;
    *print = (ls__print){ls__call_digest(&op->call), .weight = op->weight};
    print->longest = ls__max(longest_piece(op, &op->sends), longest_piece(op, &op->receives));
    if (ls__call_kinds[op->call.kind].is_uneven) {
        print->balance = balance_of(op);
    }
    for (int64_t i = 0; op->items != NULL && i < op->call.count; i++) {
        print->digest = ls__mix(print->digest, op->items[i].print.digest);
        /* The same factor on every rank, or a surplus in one item could make up for another. */
        print->balance += op->items[i].print.balance * (ls__mix(1, (uint64_t)i) | 1);
    }
    print->digest |= 1;
}

ls__comm_op ls__comm_op_internal(const ls__comm_op *cause, ls__side sends, ls__side receives) {
    ls__comm_op op = {cause->call,
                      sends,
                      receives,
                      .fans_out = sends.layout == LS__CUT_PIECES,
                      .weight = 1,
                      .timeout = cause->timeout,
                      .rank = cause->rank,
                      .ranks = cause->ranks};
    op.print.digest = 1;
    op.print.weight = 1;
    op.print.longest = ls__max(longest_piece(&op, &sends), longest_piece(&op, &receives));
    return op;
}

ls__comm_op ls__comm_op_share_out(const ls__comm_op *all_reduce) {
    ls__comm_op op = *all_reduce;
    op.fans_out = true;
    op.sends.layout = LS__CUT_PIECES;
    op.sends.grain = (int)ls_dtype_size(op.call.dtype);
    op.receives.memory = ls__comm_op_piece(&op, &op.sends, op.rank);
    op.print.longest = longest_piece(&op, &op.sends);
    return op;
}

static void keep_list(ls__side *side, int ranks) {
    if (side->list != NULL) {
        ls_buffer *copy = ls__alloc((size_t)ranks, sizeof *copy);
        if (copy != NULL) {
            memcpy(copy, side->list, (size_t)ranks * sizeof *copy);
        }
        side->list = copy;
    }
}

bool ls__comm_op_keep(ls__comm_op *op) {
    keep_list(&op->sends, op->ranks);
    keep_list(&op->receives, op->ranks);
    return ls_ok();
}

static void free_lists(const ls__comm_op *op) {
    free((void *)op->sends.list);
    free((void *)op->receives.list);
}

void ls__comm_op_release(ls__comm_op *op) {
    free_lists(op);
    for (int64_t i = 0; op->items != NULL && i < op->call.count; i++) {
        free_lists(&op->items[i]);
    }
    free(op->items);
    op->sends = (ls__side){0};
    op->receives = (ls__side){0};
    op->items = NULL;
}
