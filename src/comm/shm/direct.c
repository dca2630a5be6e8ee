/* Between two meetings, each rank reads what is meant for it from the senders' own buffers. In an
 * all-reduce, it reduces its share of all the buffers and writes the result into all of them. */
#include "comm/shm/direct.h"

#include <sys/mman.h>

#include "comm/buffers.h"
#include "comm/process.h"
#include "comm/shm/meet.h"

/* Below this, a copy costs less than the second meeting. */
enum { LEAST_DIRECT_BYTES = 2048 };

/* A result is still in the first-level cache when it is copied to the other ranks. */
enum { BLOCK_BYTES = 4096 };

bool ls__direct_share(ls__link *link, ls__region *region) {
    ls__shm *shm = (ls__shm *)link;
    region->place = shm->next_region;
    shm->next_region += region->size;
    size_t size = (size_t)region->size;
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, shm->fd, region->place);
    if (base == MAP_FAILED) {
        ls__error_errno("cannot map %s of shared memory", ls__bytes_phrase((double)size).text);
        return false;
    }
    madvise(base, size, MADV_DONTFORK);
    if (!ls__descriptor_reserve(shm->fd, region->place + shm->rank * region->part_size,
                                region->part_size, "a group's buffer")) {
        munmap(base, size);
        return false;
    }
    region->base = base;
    return true;
}

int64_t ls__direct_place(const ls__shm *shm, const ls__comm_op *op, ls__region *region) {
    if (op->print.longest < LEAST_DIRECT_BYTES || shm->next_region == shm->plan.end ||
        ls__call_kinds[op->call.kind].is_uneven) {
        return 0;
    }
    /* A rank that sends nothing shows by its output that it has the region mapped. */
    const ls__side *side = op->sends.layout == LS__NO_PIECES ? &op->receives : &op->sends;
    if (!ls__region_find(shm->base.roster, side->memory, region)) {
        return 0;
    }
    return region->place + (side->memory.data - region->base);
}

bool ls__direct_is_possible(const ls__shm *shm, const ls__region *region) {
    for (int rank = 0; rank < shm->size; rank++) {
        int64_t place = shm->base.prints[rank].place;
        if (place < region->place || place >= region->place + region->size) {
            return false;
        }
    }
    return true;
}

static unsigned char *buffer_of(const ls__shm *shm, const ls__region *region, int rank) {
    return region->base + (shm->base.prints[rank].place - region->place);
}

static void all_reduce(ls__shm *shm, const ls__comm_op *op, const ls__region *region) {
    ls__reducer *reducer = &shm->base.reducer;
    /* Shares of whole cache lines, so that two ranks do not fight over one. */
    int64_t share_size = ls__round_up(ls__divide_up(op->sends.memory.size, shm->size), 64);
    ls__piece share = ls__piece_window(op->sends.memory, shm->rank, share_size);
    ls__link_count(&shm->base, LS__CALL_LANE, op->sends.memory.size + (shm->size - 2) * share.size);
    for (int64_t index = 0; index * BLOCK_BYTES < share.size; index++) {
        ls__piece block = ls__piece_window(share, index, BLOCK_BYTES);
        int64_t offset = block.data - op->sends.memory.data;
        for (int rank = 0; rank < shm->size; rank++) {
            reducer->inputs[rank] = buffer_of(shm, region, rank) + offset;
        }
        ls__reduce(reducer, block);
        for (int rank = 0; rank < shm->size; rank++) {
            ls__piece_fill((ls__piece){buffer_of(shm, region, rank) + offset, block.size},
                           block.data);
        }
    }
}

static void read_pieces(ls__shm *shm, const ls__comm_op *op, const ls__region *region) {
    ls__reducer *reducer = &shm->base.reducer;
    ls__piece to = {NULL, 0};
    for (int rank = 0; rank < shm->size; rank++) {
        to = ls__comm_op_piece(op, &op->receives, rank);
        const void *from = buffer_of(shm, region, rank) + (op->fans_out ? shm->rank * to.size : 0);
        ls__link_count(&shm->base, LS__CALL_LANE, rank == shm->rank ? 0 : to.size);
        if (op->reduces) {
            reducer->inputs[rank] = from;
        } else {
            ls__piece_fill(to, from);
        }
    }
    if (op->reduces) {
        ls__reduce(reducer, to);
    }
}

bool ls__direct_finish(ls__shm *shm, const ls__comm_op *op, const ls__region *region) {
    if (ls__comm_op_is_all_reduce(op)) {
        all_reduce(shm, op, region);
    } else {
        read_pieces(shm, op, region);
    }
    return ls__shm_meet(shm, op);
}
