/* Small all-reduces of one kind that follow each other are copied end to end and reduced as one.
 * Which ones those are depends only on what the ranks have agreed on. */
#include "comm/packing.h"

enum { PACK_BYTES = 32 * 1024 };

static bool is_packable(const ls__comm_op *op, const ls__comm_op *first) {
    return ls__comm_op_is_all_reduce(op) && op->call.dtype == first->call.dtype &&
           op->call.reduction == first->call.reduction && op->call.scale == first->call.scale;
}

/* How many items from `first` on travel together. */
static int64_t count_packed(const ls__comm_op *first, int64_t available) {
    int64_t count = 0;
    int64_t size = 0;
    while (count < available && is_packable(&first[count], first) &&
           size + first[count].sends.memory.size <= PACK_BYTES) {
        size += first[count].sends.memory.size;
        count++;
    }
    return count;
}

/* The check is behind them, so the print only has to carry the weight and the length. */
static ls__outcome run_as_part(ls__link *link, const ls__comm_op *scope, ls__comm_op op) {
    op.call.sequence = scope->call.sequence;
    op.timeout = scope->timeout;
    op.print.weight = scope->weight;
    return link->table->run(link, &op);
}

static ls__outcome run_packed(ls__link *link, const ls__comm_op *scope, const ls__comm_op *first,
                              int64_t count) {
    _Alignas(64) unsigned char pack[PACK_BYTES];
    size_t size = 0;
    for (const ls__comm_op *item = first; item < first + count; item++) {
        ls__piece_fill((ls__piece){pack + size, item->sends.memory.size}, item->sends.memory.data);
        size += (size_t)item->sends.memory.size;
    }
    ls__comm_op packed =
        ls__comm_op_internal(first, ls__same_piece(pack, size), ls__same_piece(pack, size));
    packed.reduces = true;
    ls__outcome outcome = run_as_part(link, scope, packed);
    size = 0;
    for (const ls__comm_op *item = first; outcome == LS__DONE && item < first + count; item++) {
        ls__piece_fill(item->receives.memory, pack + size);
        size += (size_t)item->receives.memory.size;
    }
    return outcome;
}

ls__outcome ls__run_items(ls__link *link, const ls__comm_op *scope) {
    ls__outcome outcome = LS__DONE;
    for (int64_t done = 0; outcome == LS__DONE && done < scope->call.count;) {
        const ls__comm_op *item = &scope->items[done];
        int64_t count = count_packed(item, scope->call.count - done);
        outcome =
            count > 1 ? run_packed(link, scope, item, count) : run_as_part(link, scope, *item);
        done += ls__max(count, 1);
    }
    if (outcome == LS__DISAGREED) {
        ls__link_abort(link, "the calls of a coalescing scope passed their check, and yet differ");
        return LS__FAILED;
    }
    return outcome;
}
