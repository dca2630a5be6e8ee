/* Ops on several hosts with several ranks. One rank speaks for each host, so a byte crosses the
 * network once for each host and not once for each rank.
 *
 *   reductions    The ranks of a host reduce into their leader. The leaders reduce among
 *                 themselves, and hand out the results. So sums run by rank and then by host.
 *                 16-bit values travel as float32, and are rounded once at the end.
 *   broadcast     Among the root and the other hosts' leaders, then within each host.
 *   all-gather    Each rank sends to the other hosts' leaders, then all is shared within each host.
 *   the rest      Each byte has one receiver, so it goes there directly. */
#include "base/dtype.h"
#include "base/half.h"
#include "comm/wire/exchange.h"
#include "comm/wire/hosts.h"

static const ls__side no_pieces = {LS__NO_PIECES};

static ls__side one_piece(int rank, ls__piece memory) {
    return (ls__side){LS__ONE_PIECE, rank, .memory = memory};
}

static ls__side same_piece(ls__piece memory) {
    return (ls__side){LS__SAME_PIECE, .memory = memory};
}

/* A part of `op` among `ranks` ranks, of which this one is `rank`. */
static ls__comm_op part_of(const ls__comm_op *op, int rank, int ranks, ls__side sends,
                           ls__side receives) {
    ls__comm_op cause = {op->call, .timeout = op->timeout, .rank = rank, .ranks = ranks};
    return ls__comm_op_internal(&cause, sends, receives);
}

static ls__comm_op local_part(const ls__hosts *hosts, const ls__comm_op *op, ls__side sends,
                              ls__side receives) {
    return part_of(op, hosts->roster.rank, hosts->roster.size, sends, receives);
}

static bool is_leader(const ls__hosts *hosts) {
    return hosts->roster.rank == 0;
}

static bool broadcast_locally(ls__wire *wire, const ls__comm_op *op, int local_root,
                              ls__piece memory) {
    bool is_root = wire->hosts->roster.rank == local_root;
    return ls__hosts_run_locally(
        wire, local_part(wire->hosts, op, is_root ? same_piece(memory) : no_pieces,
                         is_root ? no_pieces : one_piece(local_root, memory)));
}

/* The rank of this host that has the piece of `sender` once the network has done its part. */
static int local_holder(const ls__hosts *hosts, int sender) {
    return hosts->host_of[sender] == hosts->own ? hosts->local_rank[sender] : 0;
}

static bool broadcast(ls__wire *wire, const ls__comm_op *op) {
    const ls__hosts *hosts = wire->hosts;
    bool is_root = op->receives.layout == LS__NO_PIECES;
    int root = is_root ? op->rank : op->receives.rank;
    ls__piece memory = is_root ? op->sends.memory : op->receives.memory;
    for (int host = 0; host < hosts->count; host++) {
        hosts->team[host] = host == hosts->host_of[root] ? root : hosts->leaders[host];
    }
    ls__comm_op between = part_of(op, hosts->own, hosts->count, op->sends,
                                  is_root ? no_pieces : one_piece(hosts->host_of[root], memory));
    between.is_broadcast = true;
    if (hosts->team[hosts->own] == op->rank &&
        !ls__wire_move(wire, hosts->team, &between, memory.size)) {
        return false;
    }
    return broadcast_locally(wire, op, local_holder(hosts, root), memory);
}

static bool all_gather(ls__wire *wire, const ls__comm_op *op) {
    const ls__hosts *hosts = wire->hosts;
    const ls__piece nothing = {NULL, 0};
    for (int rank = 0; rank < op->ranks; rank++) {
        if (hosts->host_of[rank] != hosts->own) {
            ls__wire_plan_pair(
                wire, rank, hosts->local_rank[rank] == 0 ? op->sends.memory : nothing,
                is_leader(hosts) ? ls__comm_op_piece(op, &op->receives, rank) : nothing);
        }
    }
    ls__piece_fill(ls__comm_op_piece(op, &op->receives, op->rank), op->sends.memory.data);
    bool is_well = ls__wire_run_round(wire, op, LS__NEEDS_BYTES);
    for (int rank = 0; rank < op->ranks && is_well; rank++) {
        is_well = broadcast_locally(wire, op, local_holder(hosts, rank),
                                    ls__comm_op_piece(op, &op->receives, rank));
    }
    return is_well;
}

/* ---- Reductions ---- */

static bool is_narrow(ls_dtype dtype) {
    return dtype == LS_FLOAT16 || dtype == LS_BFLOAT16;
}

static ls_dtype wide_type(ls_dtype dtype) {
    return is_narrow(dtype) ? LS_FLOAT32 : dtype;
}

/* Returns the memory that the values take at `to`. */
static ls__piece widen(unsigned char *to, ls__piece from, ls_dtype dtype) {
    if (!is_narrow(dtype)) {
        ls__piece_fill((ls__piece){to, from.size}, from.data);
        return (ls__piece){to, from.size};
    }
    const uint16_t *halves = (const uint16_t *)from.data;
    for (int64_t i = 0; i < from.size / 2; i++) {
        ((float *)to)[i] =
            dtype == LS_FLOAT16 ? ls__float16_widen(halves[i]) : ls__bfloat16_widen(halves[i]);
    }
    return (ls__piece){to, 2 * from.size};
}

static void narrow(ls__piece to, const unsigned char *from, ls_dtype dtype) {
    if (!is_narrow(dtype)) {
        ls__piece_fill(to, from);
        return;
    }
    const float *values = (const float *)from;
    for (int64_t i = 0; i < to.size / 2; i++) {
        ((uint16_t *)to.data)[i] =
            dtype == LS_FLOAT16 ? ls__float16_round(values[i]) : ls__bfloat16_round(values[i]);
    }
}

/* Weights and the scale are applied within the host, so the leaders only add. A host that has no
 * weight in a mean is left out, NaN and all. */
static ls__comm_op plan_reduction(ls__wire *wire, const ls__comm_op *op) {
    const ls__hosts *hosts = wire->hosts;
    ls__reducer *reducer = &wire->base.reducer;
    double total = 0;
    for (int rank = 0; rank < op->ranks; rank++) {
        total += wire->base.prints[rank].weight;
    }
    for (int host = 0; host < hosts->count; host++) {
        hosts->host_weights[host] = 0;
    }
    for (int rank = 0; rank < op->ranks; rank++) {
        hosts->host_weights[hosts->host_of[rank]] += total > 0 ? wire->base.prints[rank].weight : 1;
    }
    bool is_mean = op->call.reduction == LS_MEAN;
    reducer->dtype = wide_type(op->call.dtype);
    reducer->count = 0;
    for (int host = 0; host < hosts->count; host++) {
        if (!is_mean || hosts->host_weights[host] > 0) {
            reducer->terms[reducer->count++] = (ls__term){host, 1};
        }
    }
    ls__comm_op plan = {op->call, .weight = op->print.weight, .timeout = op->timeout};
    plan.call.dtype = reducer->dtype;
    if (is_mean) {
        plan.call.scale *= hosts->host_weights[hosts->own] / (total > 0 ? total : op->ranks);
    }
    return plan;
}

static bool reduce_into_leader(ls__wire *wire, const ls__comm_op *plan, ls__piece memory) {
    ls__comm_op op = local_part(wire->hosts, plan, one_piece(0, memory),
                                is_leader(wire->hosts) ? same_piece(memory) : no_pieces);
    op.reduces = true;
    op.print.weight = plan->weight;
    return ls__hosts_run_locally(wire, op);
}

static bool reduce_among_leaders(ls__wire *wire, const ls__comm_op *plan, ls__side sends,
                                 ls__piece result) {
    const ls__hosts *hosts = wire->hosts;
    ls__comm_op op = part_of(plan, hosts->own, hosts->count, sends, same_piece(result));
    op.reduces = true;
    return !is_leader(hosts) || ls__wire_move(wire, hosts->leaders, &op, op.print.longest);
}

static bool all_reduce(ls__wire *wire, const ls__comm_op *op) {
    ls__comm_op plan = plan_reduction(wire, op);
    ls_dtype dtype = op->call.dtype;
    const int64_t width = LS__SCRATCH_BYTES / 2;
    for (int64_t step = 0; step * width < op->sends.memory.size; step++) {
        ls__piece window = ls__piece_window(op->sends.memory, step, width);
        ls__piece wide =
            widen(is_narrow(dtype) ? wire->hosts->scratch : window.data, window, dtype);
        if (!reduce_into_leader(wire, &plan, wide) ||
            !reduce_among_leaders(wire, &plan, same_piece(wide), wide) ||
            !broadcast_locally(wire, &plan, 0, wide)) {
            return false;
        }
        narrow(window, wide.data, dtype);
    }
    return true;
}

static ls_buffer as_bytes(ls__piece piece) {
    return ls_buffer_of(piece.data, LS_UINT8, piece.size);
}

/* Puts a window of each rank's piece in the scratch memory, host by host, and notes where. */
static ls__piece pack_by_host(const ls__hosts *hosts, const ls__comm_op *op, int64_t step,
                              int64_t width) {
    unsigned char *end = hosts->scratch;
    for (int host = 0; host < hosts->count; host++) {
        unsigned char *start = end;
        for (int rank = hosts->leaders[host]; rank < op->ranks; rank++) {
            if (hosts->host_of[rank] != host) {
                continue;
            }
            ls__piece window =
                ls__piece_window(ls__comm_op_piece(op, &op->sends, rank), step, width);
            ls__piece wide = widen(end, window, op->call.dtype);
            end += wide.size;
            if (host == hosts->own) {
                hosts->local_pieces[hosts->local_rank[rank]] = as_bytes(wide);
            }
        }
        hosts->host_pieces[host] = as_bytes((ls__piece){start, end - start});
    }
    return (ls__piece){hosts->scratch, end - hosts->scratch};
}

/* Also serves a reduce, in which only the root has a piece. */
static bool reduce_scatter(ls__wire *wire, const ls__comm_op *op, int64_t longest) {
    const ls__hosts *hosts = wire->hosts;
    const ls__side by_host = {LS__LISTED_PIECES, .list = hosts->host_pieces};
    const ls__side by_rank = {LS__LISTED_PIECES, .list = hosts->local_pieces};
    ls__comm_op plan = plan_reduction(wire, op);
    int64_t width = LS__SCRATCH_BYTES / 2 / (op->fans_out ? op->ranks : 1) / 64 * 64;
    for (int64_t step = 0; step * width < longest; step++) {
        ls__piece packed = pack_by_host(hosts, op, step, width);
        ls__piece own = ls__piece_of(&hosts->local_pieces[hosts->roster.rank]);
        ls__comm_op hand_out =
            local_part(hosts, &plan, is_leader(hosts) ? by_rank : no_pieces, one_piece(0, own));
        hand_out.fans_out = true;
        if (!reduce_into_leader(wire, &plan, packed) ||
            !reduce_among_leaders(wire, &plan, by_host,
                                  ls__piece_of(&hosts->host_pieces[hosts->own])) ||
            !ls__hosts_run_locally(wire, hand_out)) {
            return false;
        }
        narrow(ls__piece_window(op->receives.memory, step, width), own.data, op->call.dtype);
    }
    return true;
}

bool ls__two_level_move(ls__wire *wire, const ls__comm_op *op, int64_t longest) {
    if (op->reduces) {
        return ls__comm_op_is_all_reduce(op) ? all_reduce(wire, op)
                                             : reduce_scatter(wire, op, longest);
    }
    if (op->is_broadcast) {
        return broadcast(wire, op);
    }
    return op->sends.layout == LS__SAME_PIECE ? all_gather(wire, op)
                                              : ls__wire_move(wire, NULL, op, longest);
}
