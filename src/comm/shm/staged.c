/* In each step, every rank copies the next window of what it sends into its slot, the ranks meet,
 * and each copies or reduces what is meant for it. So a byte is copied once on the way in, and read
 * once by each receiver. If a rank has a different piece for each peer, its slot is cut into cells.
 *
 * A long all-reduce shares out the work. Rank r reduces share r of the buffer, and hands the result
 * round in its own cell at the next meeting, beside the next windows of the other shares. Each
 * element is then read twice, however many ranks there are. Both ways add in rank order. */
#include "comm/shm/staged.h"

#include "comm/shm/meet.h"

/* Below this, one meeting less is worth more than the reads that sharing out saves. */
enum { LEAST_SHARED_OUT_BYTES = 8192 };

static bool is_shared_out(const ls__comm_op *op) {
    return ls__comm_op_is_all_reduce(op) && op->ranks > 2 &&
           op->sends.memory.size >= LEAST_SHARED_OUT_BYTES;
}

static int64_t window_size(const ls__shm *shm, const ls__comm_op *op) {
    return op->fans_out ? shm->plan.cell_size : shm->plan.slot_size;
}

/* Where in a slot the window for `receiver` lies. */
static unsigned char *cell(const ls__shm *shm, const ls__comm_op *op, ls__slot *slot, int receiver,
                           int64_t size) {
    if (op->fans_out) {
        return slot->payload + receiver * shm->plan.cell_size;
    }
    return size <= (int64_t)sizeof slot->brief ? slot->brief : slot->payload;
}

static void send_window(ls__shm *shm, const ls__comm_op *op, int receiver, ls__piece from) {
    unsigned char *to = cell(shm, op, ls__shm_outgoing(shm), receiver, from.size);
    ls__piece_fill((ls__piece){to, from.size}, from.data);
}

static void send_windows(ls__shm *shm, const ls__comm_op *op, int64_t step) {
    const ls__side *sends = &op->sends;
    int64_t width = window_size(shm, op);
    if (!op->fans_out) {
        bool is_for_self =
            sends->layout == LS__ONE_PIECE ? sends->rank == op->rank : op->ranks == 1;
        if (!is_for_self) {
            send_window(shm, op, 0, ls__piece_window(sends->memory, step, width));
        }
        return;
    }
    for (int peer = 0; peer < shm->size; peer++) {
        if (peer != shm->rank) {
            send_window(shm, op, peer,
                        ls__piece_window(ls__comm_op_piece(op, sends, peer), step, width));
        }
    }
}

static void reduce_windows(ls__shm *shm, const ls__comm_op *op, ls__piece to, const void *own) {
    ls__reducer *reducer = &shm->base.reducer;
    for (int peer = 0; peer < shm->size; peer++) {
        reducer->inputs[peer] = cell(shm, op, ls__shm_incoming(shm, peer), shm->rank, to.size);
    }
    reducer->inputs[shm->rank] = own;
    ls__reduce(reducer, to);
    ls__link_count(&shm->base, LS__CALL_LANE, to.size * (shm->size - 1));
}

static void receive_windows(ls__shm *shm, const ls__comm_op *op, int64_t step) {
    int64_t width = window_size(shm, op);
    ls__piece own = ls__piece_window(ls__comm_op_piece(op, &op->sends, shm->rank), step, width);
    if (op->reduces) {
        reduce_windows(shm, op, ls__piece_window(op->receives.memory, step, width), own.data);
        return;
    }
    for (int peer = 0; peer < shm->size; peer++) {
        ls__piece to = ls__piece_window(ls__comm_op_piece(op, &op->receives, peer), step, width);
        if (peer == shm->rank) {
            ls__piece_fill(to, own.data);
        } else {
            ls__piece_fill(to, cell(shm, op, ls__shm_incoming(shm, peer), shm->rank, to.size));
            ls__link_count(&shm->base, LS__CALL_LANE, to.size);
        }
    }
}

/* Puts the results that the other ranks brought to this meeting in their places. */
static void collect_results(ls__shm *shm, const ls__comm_op *scatter, int64_t step) {
    for (int peer = 0; peer < shm->size; peer++) {
        ls__piece to = ls__piece_window(ls__comm_op_piece(scatter, &scatter->sends, peer), step,
                                        shm->plan.cell_size);
        if (peer != shm->rank) {
            ls__piece_fill(to, cell(shm, scatter, ls__shm_incoming(shm, peer), peer, to.size));
            ls__link_count(&shm->base, LS__CALL_LANE, to.size);
        }
    }
}

static bool finish_shared_out(ls__shm *shm, const ls__comm_op *op) {
    ls__comm_op scatter = ls__comm_op_share_out(op);
    int64_t steps = ls__divide_up(scatter.print.longest, shm->plan.cell_size);
    for (int64_t step = 0; step < steps; step++) {
        receive_windows(shm, &scatter, step);
        ls__piece result = ls__piece_window(scatter.receives.memory, step, shm->plan.cell_size);
        unsigned char *own_cell = cell(shm, &scatter, ls__shm_outgoing(shm), shm->rank, 0);
        ls__piece_fill((ls__piece){own_cell, result.size}, result.data);
        send_windows(shm, &scatter, step + 1);
        if (!ls__shm_meet(shm, op)) {
            return false;
        }
        collect_results(shm, &scatter, step);
    }
    return true;
}

void ls__staged_begin(ls__shm *shm, const ls__comm_op *op) {
    if (is_shared_out(op)) {
        ls__comm_op scatter = ls__comm_op_share_out(op);
        send_windows(shm, &scatter, 0);
    } else {
        send_windows(shm, op, 0);
    }
}

bool ls__staged_finish(ls__shm *shm, const ls__comm_op *op, int64_t longest) {
    if (is_shared_out(op)) {
        return finish_shared_out(shm, op);
    }
    receive_windows(shm, op, 0);
    for (int64_t step = 1; step * window_size(shm, op) < longest; step++) {
        send_windows(shm, op, step);
        if (!ls__shm_meet(shm, op)) {
            return false;
        }
        receive_windows(shm, op, step);
    }
    return true;
}
