#include "comm/overlap.h"

/* A side's memory is one block, or one for each rank if it is a list. */
static int count_blocks(const ls__comm_op *op, const ls__side *side) {
    return side->layout == LS__LISTED_PIECES ? op->ranks : 1;
}

static ls__piece block_of(const ls__side *side, int index) {
    return side->layout == LS__LISTED_PIECES ? ls__piece_of(&side->list[index]) : side->memory;
}

bool ls__pieces_overlap(ls__piece a, ls__piece b) {
    uintptr_t a_start = (uintptr_t)a.data;
    uintptr_t b_start = (uintptr_t)b.data;
    return a.size > 0 && b.size > 0 && a_start < b_start + (uintptr_t)b.size &&
           b_start < a_start + (uintptr_t)a.size;
}

static bool holds_own_piece(const ls__comm_op *op, const ls__side *side, int index) {
    return side->layout != LS__LISTED_PIECES || index == op->rank;
}

/* What this rank sends to itself is already where it belongs, and no other piece is touched. */
static bool is_in_place(const ls__comm_op *op, int input, int output) {
    ls__piece from = ls__comm_op_piece(op, &op->sends, op->rank);
    ls__piece to = ls__comm_op_piece(op, &op->receives, op->rank);
    bool are_both_cut = op->sends.layout == LS__CUT_PIECES && op->receives.layout == LS__CUT_PIECES;
    return from.data == to.data && from.size == to.size && !are_both_cut &&
           holds_own_piece(op, &op->sends, input) && holds_own_piece(op, &op->receives, output);
}

bool ls__overlap_check(const char *name, const ls__comm_op *op) {
    for (int output = 0; output < count_blocks(op, &op->receives); output++) {
        ls__piece to = block_of(&op->receives, output);
        for (int input = 0; input < count_blocks(op, &op->sends); input++) {
            if (ls__pieces_overlap(to, block_of(&op->sends, input)) &&
                !is_in_place(op, input, output)) {
                ls_error_set(LS_ERR_ARGUMENT, "%s: an output overlaps an input", name);
                return false;
            }
        }
        for (int other = 0; other < output; other++) {
            if (ls__pieces_overlap(to, block_of(&op->receives, other))) {
                ls_error_set(LS_ERR_ARGUMENT, "%s: outputs %d and %d overlap", name, other, output);
                return false;
            }
        }
    }
    return true;
}
