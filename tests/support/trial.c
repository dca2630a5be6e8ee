/* The memory holds a guard, the input's pieces, a guard, the output's pieces and a guard. */
#include "support/trial.h"

#include "base/dtype.h"

enum { GUARD_BYTES = 64, FILLER = 0x5a };

uint64_t scramble(uint64_t value) {
    for (int round = 0; round < 2; round++) {
        value = (value + 1) * UINT64_C(0x9e3779b97f4a7c15);
        value ^= value >> 32;
    }
    return value;
}

static trial_kind family(trial_kind kind) {
    return kind >= REDUCE_SCATTER_LIST ? kind - REDUCE_SCATTER_LIST + REDUCE_SCATTER : kind;
}

bool trial_reduces(trial_kind kind) {
    return kind == ALL_REDUCE || kind == REDUCE || family(kind) == REDUCE_SCATTER;
}

bool trial_has_root(trial_kind kind) {
    return kind == REDUCE || kind == BROADCAST || family(kind) == GATHER || family(kind) == SCATTER;
}

bool reduction_suits(ls_reduction reduction, ls_dtype dtype) {
    return ls__dtype_is_float(dtype) ? reduction < LS_BIT_AND : reduction != LS_MEAN;
}

/* Whether a rank has an input for each receiver, and an output for each sender. */
static bool fans_out(trial_kind kind) {
    return family(kind) == REDUCE_SCATTER || family(kind) == SCATTER || family(kind) == ALL_TO_ALL;
}

static bool fans_in(trial_kind kind) {
    return family(kind) == ALL_GATHER || family(kind) == GATHER || family(kind) == ALL_TO_ALL;
}

/* Names the piece that goes from one rank to another. */
static uint64_t piece_key(const trial *t, int sender, int receiver) {
    return scramble(t->seed * 64 + (uint64_t)sender * 8 +
                    (uint64_t)(fans_out(t->kind) ? receiver : 0));
}

static int64_t piece_count(const trial *t, int sender, int receiver) {
    if (t->kind < REDUCE_SCATTER_LIST) {
        return t->count;
    }
    uint64_t quarters = piece_key(t, fans_in(t->kind) ? sender : 0, receiver) % 5;
    return t->count * (int64_t)quarters / 4;
}

/* Small whole numbers, so that every type holds every result exactly. */
static int64_t value_at(const trial *t, uint64_t key, int64_t index) {
    int64_t value = (int64_t)((key + (uint64_t)index) * UINT64_C(0x9e3779b97f4a7c15) >> 40) % 4;
    if (t->dtype == LS_BOOL) {
        return value > 0;
    }
    return t->dtype == LS_UINT8 ? value : value - 1;
}

static int64_t combine(ls_reduction reduction, int64_t a, int64_t b) {
    const int64_t results[] = {
        [LS_SUM] = a + b,         [LS_MEAN] = a + b,        [LS_PRODUCT] = a * b,
        [LS_MIN] = a < b ? a : b, [LS_MAX] = a > b ? a : b, [LS_BIT_AND] = a & b,
        [LS_BIT_OR] = a | b,      [LS_BIT_XOR] = a ^ b,
    };
    return results[reduction];
}

size_t trial_bytes(const trial *t, int ranks) {
    return 3 * GUARD_BYTES + 2 * (size_t)(t->count * ranks) * ls_dtype_size(t->dtype);
}

/* Lays out the pieces end to end, and returns the buffer of them all. */
static ls_buffer lay_out(trial *t, ls_buffer *pieces, unsigned char *start, bool is_input) {
    int rank = ls_group_rank(t->group);
    bool is_cut = is_input ? fans_out(t->kind) : fans_in(t->kind);
    int64_t total = 0;
    for (int peer = 0; peer < (is_cut ? ls_group_size(t->group) : 1); peer++) {
        int64_t count = is_input ? piece_count(t, rank, peer) : piece_count(t, peer, rank);
        pieces[peer] =
            ls_buffer_of(start + (size_t)total * ls_dtype_size(t->dtype), t->dtype, count);
        total += count;
    }
    return ls_buffer_of(start, t->dtype, total);
}

void trial_prepare(trial *t, ls_group *group) {
    int rank = ls_group_rank(group);
    size_t size = trial_bytes(t, ls_group_size(group));
    t->group = group;
    t->memory = t->arena != NULL ? t->arena : malloc(size);
    memset(t->memory, FILLER, size);
    t->input = lay_out(t, t->inputs, t->memory + GUARD_BYTES, true);
    t->output = lay_out(t, t->outputs, t->memory + size / 2 + GUARD_BYTES / 2, false);
    if (t->kind <= BROADCAST || (t->is_in_place && !fans_in(t->kind))) {
        t->output = t->outputs[0] = t->inputs[fans_out(t->kind) ? rank : 0];
    } else if (t->is_in_place && !fans_out(t->kind)) {
        t->input = t->inputs[0] = t->outputs[rank];
    }
    for (int peer = 0; peer < (fans_out(t->kind) ? ls_group_size(group) : 1); peer++) {
        uint64_t key = piece_key(t, rank, peer);
        for (int64_t i = 0; i < t->inputs[peer].shape.dims[0]; i++) {
            ls__store(t->inputs[peer].data, t->dtype, i, (double)value_at(t, key, i));
        }
    }
    t->before = memcpy(malloc(size), t->memory, size);
}

ls_status trial_call(const trial *t, const ls_call_opts *opts) {
    switch (t->kind) {
    case ALL_REDUCE:
        return ls_all_reduce(t->group, t->input, t->reduction, opts);
    case REDUCE:
        return ls_reduce(t->group, t->input, t->reduction, t->root, opts);
    case BROADCAST:
        return ls_broadcast(t->group, t->input, t->root, opts);
    case REDUCE_SCATTER:
        return ls_reduce_scatter(t->group, t->output, t->input, t->reduction, opts);
    case ALL_GATHER:
        return ls_all_gather(t->group, t->output, t->input, opts);
    case GATHER:
        return ls_gather_flat(t->group, t->output, t->input, t->root, opts);
    case SCATTER:
        return ls_scatter_flat(t->group, t->output, t->input, t->root, opts);
    case ALL_TO_ALL:
        return ls_all_to_all(t->group, t->output, t->input, opts);
    case REDUCE_SCATTER_LIST:
        return ls_reduce_scatter_list(t->group, t->output, t->inputs, t->reduction, opts);
    case ALL_GATHER_LIST:
        return ls_all_gather_list(t->group, t->outputs, t->input, opts);
    case GATHER_LIST:
        return ls_gather_list(t->group, t->outputs, t->input, t->root, opts);
    case SCATTER_LIST:
        return ls_scatter_list(t->group, t->output, t->inputs, t->root, opts);
    default:
        return ls_all_to_all_list(t->group, t->outputs, t->inputs, opts);
    }
}

/* Writes into the copy of the memory what an output must hold, from senders `first` to `last`. */
static void model_output(trial *t, const ls_buffer *output, int first, int last) {
    void *model = t->before + ((unsigned char *)output->data - t->memory);
    uint64_t keys[TRIAL_MOST_RANKS] = {0};
    for (int sender = first; sender <= last; sender++) {
        keys[sender] = piece_key(t, sender, ls_group_rank(t->group));
    }
    bool is_mean = trial_reduces(t->kind) && t->reduction == LS_MEAN;
    for (int64_t i = 0; i < output->shape.dims[0]; i++) {
        int64_t result = value_at(t, keys[first], i);
        for (int sender = first + 1; sender <= last; sender++) {
            result = combine(t->reduction, result, value_at(t, keys[sender], i));
        }
        ls__store(model, t->dtype, i, is_mean ? (double)result / (last + 1) : (double)result);
        /* A third is not exact, so a mean, and a zero's sign, are compared as numbers. */
        if (trial_reduces(t->kind) && ls__dtype_is_float(t->dtype)) {
            double actual = ls__load(output->data, t->dtype, i);
            expect_near(actual, ls__load(model, t->dtype, i), is_mean ? 1e-6 : 0);
            ls__store(model, t->dtype, i, actual);
        }
    }
}

void trial_expect_result(trial *t) {
    int size = ls_group_size(t->group);
    bool is_for_root = t->kind == REDUCE || family(t->kind) == GATHER;
    if (is_for_root && ls_group_rank(t->group) != t->root) {
        trial_expect_untouched(t);
        return;
    }
    if (trial_reduces(t->kind)) {
        model_output(t, &t->output, 0, size - 1);
    } else if (!fans_in(t->kind)) {
        model_output(t, &t->output, t->root, t->root);
    }
    for (int sender = 0; fans_in(t->kind) && sender < size; sender++) {
        model_output(t, &t->outputs[sender], sender, sender);
    }
    trial_expect_untouched(t);
}

void trial_expect_untouched(trial *t) {
    if (memcmp(t->memory, t->before, trial_bytes(t, ls_group_size(t->group))) != 0) {
        fail_msg("wrong memory on rank %d after kind %d, %s, reduction %d, root %d, count %ld",
                 ls_group_rank(t->group), (int)t->kind, ls_dtype_name(t->dtype), (int)t->reduction,
                 t->root, (long)t->count);
    }
    free(t->before);
    if (t->arena == NULL) {
        free(t->memory);
    }
}

void trial_run(trial t, ls_group *group) {
    trial_prepare(&t, group);
    trial_call(&t, NULL);
    expect_ok();
    trial_expect_result(&t);
}
