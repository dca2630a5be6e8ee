/* Groups made from other groups. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/options.h"
#include "comm/process.h"
#include "comm/request.h"

/* A subgroup as its members have agreed on it. */
typedef struct selection {
    const char *op;
    ls_group *parent;
    ls_group_opts opts;
    int count;
    int ranks[LS_MAX_RANKS]; /* in the parent */
    uint64_t serial;         /* tells it from the parent's other subgroups of these ranks */
} selection;

static uint64_t hash_ranks(const int *ranks, int count) {
    uint64_t hash = 1;
    for (int i = 0; i < count; i++) {
        hash = ls__mix(hash, (uint64_t)ranks[i]);
    }
    return hash;
}

static ls__roster roster_of(const selection *s) {
    const ls__roster *parent = &s->parent->roster;
    ls__roster roster = {
        .rank = -1, .size = -1, .has_job_ranks = parent->has_job_ranks, .timeout = parent->timeout};
    roster.key = ls__mix(ls__mix(hash_ranks(s->ranks, s->count), parent->key), s->serial);
    snprintf(roster.name, sizeof roster.name, "%.40s/%s%" PRIu64, parent->name,
             s->opts.members_only ? "subset" : "", s->serial % (UINT64_C(1) << 63));
    ls__roster_configure(&roster, s->op, &s->opts);
    for (int rank = 0; rank < s->count; rank++) {
        roster.rank = s->ranks[rank] == parent->rank ? rank : roster.rank;
    }
    if (roster.rank >= 0) {
        roster.size = s->count;
        roster.members = ls__alloc((size_t)s->count, sizeof *roster.members);
    }
    for (int rank = 0; roster.members != NULL && rank < s->count; rank++) {
        roster.members[rank] = parent->members[s->ranks[rank]];
    }
    return roster;
}

static ls_group *open_subgroup(const selection *s) {
    ls__roster roster = roster_of(s);
    ls_group *group = ls__group_new(&roster);
    if (group != NULL && roster.rank >= 0) {
        ls__parentage parent = {s->parent->link, s->ranks, !s->opts.members_only};
        group = ls__group_join(group, parent.link->table->open_child(&parent, &group->roster));
    }
    if (group == NULL && !s->opts.members_only && ls_error_code() != LS_ERR_MISMATCH) {
        /* The peers may be waiting to connect, and watch only the parent. */
        ls_group_abort(s->parent, ls_error_message());
    }
    return group;
}

/* A subgroup of a group that this rank is not in. */
static ls_group *left_out(const ls_group *parent) {
    return ls_ok() ? ls__group_new(&parent->roster) : NULL;
}

/* Bad options must show now, while they still refuse just the one call. */
static void read_options(selection *s, const ls_group_opts *given) {
    s->opts = (ls_group_opts)LS_DEFAULTS(ls_group_opts);
    ls__roster trial = {0};
    if (ls__options_read(s->op, &s->opts, given) && ls__roster_configure(&trial, s->op, &s->opts) &&
        s->opts.job_ranks != NULL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: a subgroup takes its job_ranks from its parent", s->op);
    }
}

static ls_group *agree_and_open(selection *s, ls__request *request) {
    request->must_block = true;
    if (ls__request_submit(request) != LS_OK) {
        return NULL;
    }
    s->serial = request->op.call.sequence;
    return open_subgroup(s);
}

ls_group *ls_group_duplicate(ls_group *group, const char *name) {
    ls__request request;
    if (!ls__request_begin(&request, group, LS__DUPLICATE, NULL, __builtin_return_address(0))) {
        return left_out(group);
    }
    selection s = {request.name, group, .count = group->roster.size};
    ls__require(s.op, "the name", name);
    read_options(&s, LS_OPTS(ls_group_opts, .name = name));
    ls__call_set_label(&request.op.call, name);
    for (int rank = 0; rank < s.count; rank++) {
        s.ranks[rank] = rank;
    }
    return agree_and_open(&s, &request);
}

typedef struct wish {
    int color;
    int key;
} wish;

/* An insertion sort, which keeps equal keys in the order of their ranks. */
static void select_color(selection *s, const wish *wishes, int color) {
    for (int rank = 0; color >= 0 && rank < s->parent->roster.size; rank++) {
        if (wishes[rank].color != color) {
            continue;
        }
        int at = s->count++;
        for (; at > 0 && wishes[s->ranks[at - 1]].key > wishes[rank].key; at--) {
            s->ranks[at] = s->ranks[at - 1];
        }
        s->ranks[at] = rank;
    }
}

ls_group *ls_group_split(ls_group *group, int color, int key, const ls_group_opts *opts) {
    ls__request request;
    if (!ls__request_begin(&request, group, LS__SPLIT, NULL, __builtin_return_address(0))) {
        return left_out(group);
    }
    selection s = {request.name, group};
    read_options(&s, opts);
    if (s.opts.members_only) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: only ls_group_subset can be members_only", s.op);
    }
    wish own = {color, key};
    wish wishes[LS_MAX_RANKS];
    request.must_block = true;
    request.op.sends = ls__same_piece(&own, sizeof own);
    request.op.receives =
        ls__cut_pieces(wishes, (size_t)group->roster.size * sizeof own, sizeof own);
    if (ls__request_submit(&request) != LS_OK) {
        return NULL;
    }
    select_color(&s, wishes, color);
    s.serial = request.op.call.sequence;
    return open_subgroup(&s);
}

static void select_list(selection *s, const int *ranks, int count) {
    int size = s->parent->roster.size;
    if (!ls__require(s->op, "the list of ranks", ranks) ||
        !ls__option_in_range(s->op, "the number of ranks", count, 1, size)) {
        return;
    }
    ls__rank_set seen = {{0}};
    for (int i = 0; i < count && ls__option_in_range(s->op, "each rank", ranks[i], 0, size - 1);
         i++) {
        if (ls__rank_set_has(&seen, ranks[i])) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: the list has rank %d twice", s->op, ranks[i]);
        }
        ls__rank_set_add(&seen, ranks[i]);
        s->ranks[s->count++] = ranks[i];
    }
}

/* With no call on the parent to number it, it is the nth of its list. The top bit keeps those
 * numbers apart from the calls'. */
static void number_private_subset(selection *s) {
    ls_group *parent = s->parent;
    uint64_t hash = hash_ranks(s->ranks, s->count);
    s->serial = (UINT64_C(1) << 63) + 1;
    ls__process_lock();
    size_t count = parent->private_subset_count;
    uint64_t *hashes = realloc(parent->private_subsets, (count + 1) * sizeof *hashes);
    if (hashes != NULL) {
        for (size_t i = 0; i < count; i++) {
            s->serial += hashes[i] == hash;
        }
        hashes[parent->private_subset_count++] = hash;
        parent->private_subsets = hashes;
    }
    ls__process_unlock();
    if (hashes == NULL) {
        ls_error_set(LS_ERR_MEMORY, "%s: out of memory", s->op);
    }
}

/* The label shows the list, in its order, so that a mismatch shows how the lists differ. */
static void label_list(ls__call *call, const selection *s) {
    char label[LS_MAX_RANKS * sizeof "4095, "];
    int length = 0;
    for (int i = 0; i < s->count; i++) {
        length += snprintf(label + length, sizeof label - (size_t)length, "%s%d",
                           i == 0 ? "" : ", ", s->ranks[i]);
    }
    ls__call_set_label(call, length == 0 ? NULL : label);
}

ls_group *ls_group_subset(ls_group *group, const int *ranks, int count, const ls_group_opts *opts) {
    ls__request request;
    if (!ls__request_begin(&request, group, LS__SUBSET, NULL, __builtin_return_address(0))) {
        return left_out(group);
    }
    selection s = {request.name, group};
    read_options(&s, opts);
    select_list(&s, ranks, count);
    if (!s.opts.members_only) {
        label_list(&request.op.call, &s);
        return agree_and_open(&s, &request);
    }
    if (ls_ok()) {
        number_private_subset(&s);
    }
    return ls_ok() ? open_subgroup(&s) : NULL;
}
