#include "comm/flow.h"

ls__flow ls__flow_of(ls__piece piece, int peer, ls__lane lane, bool is_send) {
    size_t size = (size_t)ls__min(piece.size, LS_TRANSFER_MAX_BYTES);
    return (ls__flow){{peer, (int)lane, is_send, piece.data, size}, piece};
}

bool ls__flow_move(ls__flow *flow, ls__link *link) {
    ls_transfer *transfer = &flow->transfer;
    bool has_moved = false;
    while (!ls__flow_is_done(flow)) {
        size_t before = transfer->moved;
        if (!link->table->advance(link, transfer)) {
            return has_moved || transfer->moved != before;
        }
        has_moved = true;
        ls__piece rest = {flow->rest.data + transfer->size,
                          flow->rest.size - (int64_t)transfer->size};
        *flow = ls__flow_of(rest, transfer->peer, (ls__lane)transfer->lane, transfer->is_send);
    }
    return has_moved;
}
