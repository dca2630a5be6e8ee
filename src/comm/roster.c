#include "comm/roster.h"

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/options.h"
#include "comm/settings.h"

static const double default_timeout = 1800;

ls__phrase ls__ranks_phrase(const ls__rank_set *set) {
    char list[96] = "";
    int count = 0;
    for (int first = 0; first < LS_MAX_RANKS; first++) {
        if (!ls__rank_set_has(set, first)) {
            continue;
        }
        if (strlen(list) + sizeof ", 4094-4095, ..." > sizeof list) {
            ls__text_append(list, sizeof list, ", ...");
            break;
        }
        int last = first;
        while (last + 1 < LS_MAX_RANKS && ls__rank_set_has(set, last + 1)) {
            last++;
        }
        ls__text_append(list, sizeof list, "%s%d", count == 0 ? "" : ", ", first);
        if (last > first) {
            ls__text_append(list, sizeof list, "-%d", last);
        }
        count += last - first + 1;
        first = last;
    }
    ls__phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%s %s", count == 1 ? "rank" : "ranks", list);
    return phrase;
}

ls__rank_set ls__roster_job_ranks(const ls__roster *roster) {
    ls__rank_set set = {{0}};
    for (int rank = 0; rank < roster->size; rank++) {
        ls__rank_set_add(&set, ls__rank_in_job(roster, rank));
    }
    return set;
}

ls__phrase ls__host_phrase(const ls__roster *roster, int rank) {
    ls__phrase phrase = {""};
    for (int other = 0; other < roster->size && phrase.text[0] == '\0'; other++) {
        if (strcmp(roster->members[other].host, roster->members[rank].host) != 0) {
            snprintf(phrase.text, sizeof phrase.text, " on %s", roster->members[rank].host);
        }
    }
    return phrase;
}

uint64_t ls__fresh_key(void) {
    uint64_t key = 0;
    if (getrandom(&key, sizeof key, 0) != sizeof key) {
        key = (uint64_t)(ls__now() * 1e9) ^ (uint64_t)getpid() << 40;
    }
    return key;
}

bool ls__roster_configure(ls__roster *roster, const char *op, const ls_group_opts *opts) {
    if (ls__option_in_range(op, "timeout", opts->timeout, 0, LS__MAX_TIMEOUT) &&
        opts->timeout > 0) {
        roster->timeout = opts->timeout;
    }
    if (opts->name != NULL) {
        snprintf(roster->name, sizeof roster->name, "%s", opts->name);
    }
    roster->note_every = ls__env_number("LOCKSTEP_NOTE_EVERY", -1, 0, LS__MAX_TIMEOUT);
    roster->debug = ls_debug_get();
    roster->wants_sites = ls__hooks().locate_call != NULL;
    return ls_ok();
}

static void number_members(ls__roster *roster, const char *op, const int *job_ranks) {
    ls__rank_set seen = {{0}};
    for (int rank = 0; rank < roster->size; rank++) {
        int job_rank = job_ranks == NULL ? rank : job_ranks[rank];
        if (!ls__option_in_range(op, "each of job_ranks", job_rank, 0, LS_MAX_RANKS - 1)) {
            return;
        }
        if (ls__rank_set_has(&seen, job_rank)) {
            ls_error_set(LS_ERR_ARGUMENT, "%s: job_ranks has %d twice", op, job_rank);
        }
        ls__rank_set_add(&seen, job_rank);
        roster->members[rank] = (ls__roster_entry){.job_rank = job_rank, .first_rank = rank};
    }
}

bool ls__roster_init(ls__roster *roster, const char *op, int rank, int size,
                     const ls_group_opts *given) {
    *roster = (ls__roster){.rank = rank, .size = size, .name = "world"};
    ls_group_opts opts = LS_DEFAULTS(ls_group_opts);
    if (!ls__options_read(op, &opts, given) ||
        !ls__option_in_range(op, "the size", size, 1, LS_MAX_RANKS) ||
        !ls__option_in_range(op, "the rank", rank, 0, size - 1)) {
        return false;
    }
    roster->has_job_ranks = opts.job_ranks != NULL;
    roster->shares_memory =
        opts.shares_memory && ls__env_integer("LOCKSTEP_SHARED_MEMORY", 1, 0, 1) == 1;
    if (opts.timeout == 0) {
        roster->timeout =
            ls__env_number("LOCKSTEP_TIMEOUT", default_timeout, 0.001, LS__MAX_TIMEOUT);
    }
    roster->members = ls__alloc((size_t)size, sizeof *roster->members);
    if (roster->members != NULL && ls__roster_configure(roster, op, &opts)) {
        number_members(roster, op, opts.job_ranks);
    }
    return ls_ok();
}
