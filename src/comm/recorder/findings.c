#include "comm/recorder/findings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "comm/recorder/words.h"

enum { MOST_ROWS = 8, MOST_FINDINGS = 16 };

static bool is_op(const ls__past_call *call, ls__call_kind kind) {
    return strcmp(call->op, ls__call_kinds[kind].name) == 0;
}

/* As ls__call_place. */
static ls__call_text place_of(const ls__history *history, const ls__past_call *call) {
    const char *group = ls__history_group(history, call->group)->name;
    ls__call_text place;
    if (is_op(call, LS__JOIN)) {
        snprintf(place.text, sizeof place.text, "the joining of group \"%s\"", group);
    } else {
        snprintf(place.text, sizeof place.text, "%s %" PRId64 " of group \"%s\", %s",
                 call->is_message ? "message" : "call", call->sequence, group, call->text);
    }
    return place;
}

/* "was in call 7 of ...": the last call that it finished, or the one after that. An older one that
 * is unfinished is asynchronous, and has not held it up. */
static ls__call_text whereabouts(const ls__history *history, int index) {
    const ls__past_rank *rank = history->ranks[index];
    const ls__past_call *found = NULL;
    bool is_inside = false;
    for (size_t i = 0; rank != NULL && i < rank->count; i++) {
        const ls__past_call *call = &rank->calls[i];
        if (call->state != LS__SCHEDULED && !(is_inside && ls__past_call_is_unfinished(call))) {
            is_inside = ls__past_call_is_unfinished(call);
            found = call;
        }
    }
    ls__call_text text;
    if (found == NULL) {
        snprintf(text.text, sizeof text.text, "has no %s",
                 rank == NULL ? "dump" : "call on record");
    } else {
        snprintf(text.text, sizeof text.text, "%s %s", is_inside ? "was in" : "had last made",
                 place_of(history, found).text);
    }
    return text;
}

/* ---- Collectives, lined up by group and sequence number ---- */

/* The ranks' records of one collective, or of all of them. */
typedef struct lineup {
    const ls__past_call **calls;
    size_t count;
} lineup;

static int by_group_and_sequence(const void *a, const void *b) {
    const ls__past_call *first = *(const ls__past_call *const *)a;
    const ls__past_call *second = *(const ls__past_call *const *)b;
    if (first->group != second->group) {
        return first->group < second->group ? -1 : 1;
    }
    if (first->sequence != second->sequence) {
        return first->sequence < second->sequence ? -1 : 1;
    }
    return first->rank - second->rank;
}

/* Those that have begun. The caller frees the list. */
static lineup line_up(const ls__history *history) {
    lineup all = {ls__alloc(history->call_count, sizeof *all.calls), 0};
    if (all.calls == NULL) {
        return all;
    }
    for (int index = 0; index < LS_MAX_RANKS; index++) {
        const ls__past_rank *rank = history->ranks[index];
        for (size_t i = 0; rank != NULL && i < rank->count; i++) {
            if (!rank->calls[i].is_message && rank->calls[i].state != LS__SCHEDULED) {
                all.calls[all.count++] = &rank->calls[i];
            }
        }
    }
    qsort((void *)all.calls, all.count, sizeof *all.calls, by_group_and_sequence);
    return all;
}

/* Takes the records of the first group, or of its first collective, off the front. */
static lineup take_front(lineup *rest, bool takes_group) {
    lineup front = {rest->calls, 1};
    while (front.count < rest->count && rest->calls[front.count]->group == rest->calls[0]->group &&
           (takes_group || rest->calls[front.count]->sequence == rest->calls[0]->sequence)) {
        front.count++;
    }
    rest->calls += front.count;
    rest->count -= front.count;
    return front;
}

static bool is_disputed(lineup one) {
    for (size_t i = 0; i < one.count; i++) {
        if (one.calls[i]->state == LS__MISMATCHED || one.calls[i]->digest != one.calls[0]->digest) {
            return true;
        }
    }
    return false;
}

/* A record of a rank that did not finish it, or NULL. */
static const ls__past_call *find_unfinished(lineup one) {
    for (size_t i = 0; i < one.count; i++) {
        if (ls__past_call_is_unfinished(one.calls[i])) {
            return one.calls[i];
        }
    }
    return NULL;
}

/* The valid call that most ranks made; the lowest rank's in a tie. */
static const ls__past_call *commonest(lineup one) {
    const ls__past_call *best = one.calls[0];
    size_t best_votes = 0;
    for (size_t candidate = 0; candidate < one.count && candidate < LS_MAX_RANKS; candidate++) {
        size_t votes = 0;
        for (size_t i = 0; i < one.count && i < LS_MAX_RANKS; i++) {
            votes += one.calls[i]->digest == one.calls[candidate]->digest;
        }
        if (votes > best_votes && one.calls[candidate]->digest != 0) {
            best = one.calls[candidate];
            best_votes = votes;
        }
    }
    return best;
}

static const char *mark_of(const ls__past_call *call, const ls__past_call *usual) {
    if (call->digest == usual->digest) {
        return "";
    }
    return strcmp(call->op, usual->op) != 0 ? "  <- different operation"
                                            : "  <- different arguments";
}

/* A row for each set of ranks that made the same call. */
static void tabulate(lineup one, FILE *out) {
    const ls__past_call *usual = commonest(one);
    ls__rank_set done = {{0}};
    int rows = 0;
    for (size_t first = 0; first < one.count && rows < MOST_ROWS; first++) {
        const ls__past_call *row = one.calls[first];
        if (ls__rank_set_has(&done, row->rank)) {
            continue;
        }
        ls__rank_set ranks = {{0}};
        for (size_t i = first; i < one.count; i++) {
            if (one.calls[i]->digest == row->digest && strcmp(one.calls[i]->text, row->text) == 0) {
                ls__rank_set_add(&ranks, one.calls[i]->rank);
                ls__rank_set_add(&done, one.calls[i]->rank);
            }
        }
        ls__say(out, "  %s: %s%s\n", ls__ranks_phrase(&ranks).text, row->text, mark_of(row, usual));
        rows++;
    }
    size_t left_out = one.count - (size_t)ls__rank_set_count(&done);
    if (left_out > 0) {
        ls__say(out, "  and %zu more ranks\n", left_out);
    }
}

static void tell_dispute(const ls__past_group *group, lineup one, const char *told, FILE *out) {
    char same[160];
    snprintf(same, sizeof same, "group \"%s\" disagree on call %" PRId64, group->name,
             one.calls[0]->sequence);
    const char *found = strstr(told, same);
    bool is_told = found != NULL && strspn(found + strlen(same), ":,") > 0;
    ls__say(out, "\nThe ranks of group \"%s\" first differ on call %" PRId64 "%s\n", group->name,
            one.calls[0]->sequence, is_told ? ", as shown above." : ":");
    if (!is_told) {
        tabulate(one, out);
    }
}

/* Ranks that were at the same place share a row. */
static void tell_absent(const ls__history *history, const ls__rank_set *absent, FILE *out) {
    ls__rank_set done = {{0}};
    int rows = 0;
    for (int first = 0; first < LS_MAX_RANKS && rows < MOST_ROWS; first++) {
        if (!ls__rank_set_has(absent, first) || ls__rank_set_has(&done, first)) {
            continue;
        }
        ls__call_text where = whereabouts(history, first);
        ls__rank_set ranks = {{0}};
        for (int rank = first; rank < LS_MAX_RANKS; rank++) {
            if (ls__rank_set_has(absent, rank) && !ls__rank_set_has(&done, rank) &&
                strcmp(whereabouts(history, rank).text, where.text) == 0) {
                ls__rank_set_add(&ranks, rank);
                ls__rank_set_add(&done, rank);
            }
        }
        ls__say(out, "  %s did not enter it; %s %s\n", ls__ranks_phrase(&ranks).text,
                ls__verb_for(&ranks, "it", "each"), where.text);
        rows++;
    }
    int left_out = ls__rank_set_count(absent) - ls__rank_set_count(&done);
    if (left_out > 0) {
        ls__say(out, "  and %d more did not enter it\n", left_out);
    }
}

static void tell_ranks(const ls__rank_set *ranks, const char *predicate, FILE *out) {
    if (ls__rank_set_count(ranks) > 0) {
        ls__say(out, "  %s %s\n", ls__ranks_phrase(ranks).text, predicate);
    }
}

/* `later` holds the group's later collectives. A rank that has one of those has passed this. */
static void tell_unfinished(const ls__history *history, lineup one, lineup later, FILE *out) {
    const ls__past_group *group = ls__history_group(history, one.calls[0]->group);
    ls__rank_set inside = {{0}};
    ls__rank_set through = {{0}};
    ls__rank_set absent = {{0}};
    ls__rank_set unknown = {{0}};
    for (size_t i = 0; i < one.count; i++) {
        ls__rank_set_add(ls__past_call_is_unfinished(one.calls[i]) ? &inside : &through,
                         one.calls[i]->rank);
    }
    for (size_t i = 0; i < later.count; i++) {
        if (!ls__rank_set_has(&inside, later.calls[i]->rank)) {
            ls__rank_set_add(&through, later.calls[i]->rank);
        }
    }
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        if (ls__rank_set_has(&group->ranks, rank) && !ls__rank_set_has(&inside, rank) &&
            !ls__rank_set_has(&through, rank)) {
            ls__rank_set_add(history->ranks[rank] == NULL ? &unknown : &absent, rank);
        }
    }
    ls__say(out, "\nUnfinished: %s\n", place_of(history, find_unfinished(one)).text);
    tell_ranks(&inside, "entered it", out);
    tell_ranks(&through, "finished it", out);
    tell_absent(history, &absent, out);
    tell_ranks(&unknown, "left no dump", out);
}

int ls__tell_broken_collectives(const ls__history *history, const char *told, FILE *out) {
    lineup all = line_up(history);
    int findings = 0;
    for (lineup rest = all; rest.count > 0;) {
        lineup of_group = take_front(&rest, true);
        const ls__past_group *group = ls__history_group(history, of_group.calls[0]->group);
        bool has_dispute = false;
        bool has_unfinished = false;
        while (of_group.count > 0) {
            lineup one = take_front(&of_group, false);
            bool is_first_dispute = !has_dispute && is_disputed(one);
            bool is_first_unfinished = !has_unfinished && find_unfinished(one) != NULL;
            if (is_first_dispute && findings++ < MOST_FINDINGS) {
                tell_dispute(group, one, told, out);
            }
            if (is_first_unfinished && findings++ < MOST_FINDINGS) {
                tell_unfinished(history, one, of_group, out);
            }
            has_dispute |= is_first_dispute;
            has_unfinished |= is_first_unfinished;
        }
    }
    if (findings > MOST_FINDINGS) {
        ls__say(out, "\nOther groups have %d more such calls.\n", findings - MOST_FINDINGS);
    }
    free((void *)all.calls);
    return findings;
}

/* ---- Who is late ---- */

/* Some rank is always last, and naming it for so little would only mislead. */
static const double negligible_seconds = 0.01;

typedef struct lateness {
    int64_t times;
    double seconds; /* from the first rank's entry to its own, when it came last */
} lateness;

static void charge_latest(lineup one, lateness *by_rank) {
    const ls__past_call *first = one.calls[0];
    const ls__past_call *last = one.calls[0];
    for (size_t i = 1; i < one.count; i++) {
        first = one.calls[i]->started < first->started ? one.calls[i] : first;
        last = one.calls[i]->started > last->started ? one.calls[i] : last;
    }
    by_rank[last->rank].times++;
    by_rank[last->rank].seconds += (double)(last->started - first->started) * 1e-9;
}

/* Only collectives that every member has on record count, or the last may not be among them. */
static void charge_group(const ls__history *history, lineup of_group, lateness *by_rank) {
    const ls__past_group *group = ls__history_group(history, of_group.calls[0]->group);
    size_t size = (size_t)ls__rank_set_count(&group->ranks);
    while (of_group.count > 0 && size > 1) {
        lineup one = take_front(&of_group, false);
        if (one.count == size && one.calls[0]->sequence > 0 && find_unfinished(one) == NULL) {
            charge_latest(one, by_rank);
        }
    }
}

void ls__tell_straggler(const ls__history *history, FILE *out) {
    lateness *by_rank = ls__alloc(LS_MAX_RANKS, sizeof *by_rank);
    if (by_rank == NULL) {
        return;
    }
    lineup all = line_up(history);
    for (lineup rest = all; rest.count > 0;) {
        charge_group(history, take_front(&rest, true), by_rank);
    }
    lateness total = {0, 0};
    int worst = 0;
    for (int rank = 0; rank < LS_MAX_RANKS; rank++) {
        total.times += by_rank[rank].times;
        total.seconds += by_rank[rank].seconds;
        worst = by_rank[rank].seconds > by_rank[worst].seconds ? rank : worst;
    }
    if (total.seconds > negligible_seconds) {
        ls__say(out,
                "\nThe others waited most for rank %d: %s of %s in all. It came last to %" PRId64
                " of %" PRId64 " collectives.\n",
                worst, ls__duration_phrase(by_rank[worst].seconds).text,
                ls__duration_phrase(total.seconds).text, by_rank[worst].times, total.times);
    }
    free((void *)all.calls);
    free(by_rank);
}

/* ---- Messages ---- */

static bool is_open_message(const ls__past_call *call) {
    return call->is_message && ls__past_call_is_unfinished(call);
}

static bool fits(const ls__past_call *send, const ls__past_call *receive) {
    return is_op(send, LS__SEND) && is_op(receive, LS__RECEIVE) && send->group == receive->group &&
           send->tag == receive->tag && send->peer == receive->rank &&
           (receive->peer == send->rank || receive->peer == LS_ANY_SOURCE);
}

static bool has_counterpart(const ls__past_rank *peer, const ls__past_call *call) {
    for (size_t i = 0; peer != NULL && i < peer->count; i++) {
        const ls__past_call *other = &peer->calls[i];
        if (is_open_message(other) && (fits(call, other) || fits(other, call))) {
            return true;
        }
    }
    return false;
}

static void tell_message(const ls__history *history, const ls__past_call *call, FILE *out) {
    ls__say(out, "  rank %d: %s\n", call->rank, place_of(history, call).text);
    if (is_op(call, LS__SEND_RECEIVE) || call->peer == LS_ANY_SOURCE) {
        return;
    }
    const char *counterpart = is_op(call, LS__SEND) ? "receive" : "send";
    if (history->ranks[call->peer] == NULL) {
        ls__say(out, "    rank %d left no dump\n", call->peer);
    } else if (has_counterpart(history->ranks[call->peer], call)) {
        ls__say(out, "    rank %d had begun a %s that matches\n", call->peer, counterpart);
    } else {
        ls__say(out, "    no %s of rank %d matches; it %s\n", counterpart, call->peer,
                whereabouts(history, call->peer).text);
    }
}

int ls__tell_unfinished_messages(const ls__history *history, FILE *out) {
    int count = 0;
    for (int index = 0; index < LS_MAX_RANKS; index++) {
        const ls__past_rank *rank = history->ranks[index];
        for (size_t i = 0; rank != NULL && i < rank->count; i++) {
            if (is_open_message(&rank->calls[i]) && count++ < MOST_FINDINGS) {
                fputs(count == 1 ? "\nUnfinished sends and receives:\n" : "", out);
                tell_message(history, &rank->calls[i], out);
            }
        }
    }
    if (count > MOST_FINDINGS) {
        ls__say(out, "  and %d more\n", count - MOST_FINDINGS);
    }
    return count;
}
