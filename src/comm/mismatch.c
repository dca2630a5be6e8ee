#include "comm/mismatch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "comm/process.h"
#include "comm/settings.h"

enum { MOST_ROWS = 8, ROW_BYTES = 640, HEADLINE_BYTES = 256 };

/* What one rank has to say. */
typedef struct statement {
    ls__call call;
    char reason[256];
    /* Of the pieces that it gets, how many have a shape that it does not expect, and the first. */
    int misfits;
    int sender;
    ls_shape sent;
    ls_shape expected;
} statement;

typedef struct inquiry {
    ls__link *link;
    int ranks;
    statement *statements; /* by rank */
    ls_shape *shapes;      /* what this rank sends to each, and then what each sends to it */
    char text[LS__MESSAGE_BYTES];
} inquiry;

static bool run_internal(inquiry *q, const ls__comm_op *cause, ls__side sends, ls__side receives) {
    ls__comm_op op = ls__comm_op_internal(cause, sends, receives);
    return q->link->table->run(q->link, &op) == LS__DONE;
}

static bool exchange_statements(inquiry *q, const ls__comm_op *op) {
    const size_t size = sizeof(statement);
    if (!run_internal(q, op, ls__same_piece(&q->statements[op->rank], size),
                      ls__cut_pieces(q->statements, (size_t)q->ranks * size, size))) {
        return false;
    }
    for (int rank = 0; rank < q->ranks; rank++) {
        ls__call_sanitize(&q->statements[rank].call);
    }
    return true;
}

static bool state_call(inquiry *q, const ls__comm_op *op, const char *reason) {
    statement *own = &q->statements[op->rank];
    *own = (statement){op->call};
    snprintf(own->reason, sizeof own->reason, "%s", reason);
    ls_comm_hooks hooks = ls__hooks();
    if (hooks.locate_call != NULL && !ls__thread_is_ours()) {
        hooks.locate_call(own->call.site, sizeof own->call.site, hooks.user);
    }
    return exchange_statements(q, op);
}

static bool agree(const statement *a, const statement *b) {
    return ls__call_difference(&a->call, &b->call).text[0] == '\0';
}

static bool all_calls_agree(const inquiry *q) {
    for (int rank = 0; rank < q->ranks; rank++) {
        if (q->statements[rank].call.refused || !agree(&q->statements[0], &q->statements[rank])) {
            return false;
        }
    }
    return true;
}

/* The valid call that most ranks made; the lowest rank's in a tie. */
static const statement *commonest(const inquiry *q) {
    const statement *best = &q->statements[0];
    int best_votes = 0;
    for (int candidate = 0; candidate < q->ranks && 2 * best_votes <= q->ranks; candidate++) {
        int votes = 0;
        for (int rank = 0; rank < q->ranks; rank++) {
            votes += agree(&q->statements[candidate], &q->statements[rank]);
        }
        if (votes > best_votes && !q->statements[candidate].call.refused) {
            best = &q->statements[candidate];
            best_votes = votes;
        }
    }
    return best;
}

static void append_row(inquiry *q, const ls__rank_set *ranks, const statement *row,
                       const statement *usual) {
    ls__text_append(q->text, sizeof q->text, "\n  %s: %s", ls__ranks_phrase(ranks).text,
                    ls__call_phrase(&row->call).text);
    if (row->call.refused) {
        ls__text_append(q->text, sizeof q->text, "  <- %.255s", row->reason);
    } else if (!agree(usual, row)) {
        ls__text_append(q->text, sizeof q->text, "  <- different %s",
                        ls__call_difference(&usual->call, &row->call).text);
    }
}

/* On several hosts, it is often one host's set-up that differs. */
static void place_first_odd_rank(inquiry *q, const statement *usual) {
    const ls__roster *roster = q->link->roster;
    int rank = 0;
    while (rank < q->ranks && agree(usual, &q->statements[rank])) {
        rank++;
    }
    if (rank < q->ranks && ls__host_phrase(roster, rank).text[0] != '\0') {
        ls__text_append(q->text, sizeof q->text, "\n  rank %d runs%s",
                        ls__rank_in_job(roster, rank), ls__host_phrase(roster, rank).text);
    }
}

/* A row for each set of ranks that made the same call at the same site, the odd ones marked. */
static void tabulate_calls(inquiry *q) {
    const statement *usual = commonest(q);
    ls__rank_set done = {{0}};
    int rows = 0;
    int left_out = 0;
    for (int first = 0; first < q->ranks; first++) {
        const statement *row = &q->statements[first];
        if (ls__rank_set_has(&done, first)) {
            continue;
        }
        if (rows++ >= MOST_ROWS || strlen(q->text) + ROW_BYTES > sizeof q->text) {
            left_out++;
            continue;
        }
        ls__rank_set job_ranks = {{0}};
        for (int rank = first; rank < q->ranks; rank++) {
            const statement *other = &q->statements[rank];
            if (agree(row, other) && strcmp(row->call.site, other->call.site) == 0 &&
                strncmp(row->reason, other->reason, sizeof row->reason) == 0) {
                ls__rank_set_add(&done, rank);
                ls__rank_set_add(&job_ranks, ls__rank_in_job(q->link->roster, rank));
            }
        }
        append_row(q, &job_ranks, row, usual);
    }
    if (left_out > 0) {
        ls__text_append(q->text, sizeof q->text, "\n  and %d more ranks", left_out);
    }
    place_first_odd_rank(q, usual);
}

/* Each rank tells each other what it sends, and then tells all what it did not expect. */
static bool state_misfits(inquiry *q, const ls__comm_op *op) {
    const size_t size = (size_t)q->ranks * sizeof(ls_shape);
    ls_shape *sent = q->shapes;
    ls_shape *offered = q->shapes + q->ranks;
    for (int rank = 0; rank < q->ranks; rank++) {
        sent[rank] = *ls__comm_op_shape(op, &op->sends, rank);
    }
    if (!run_internal(q, op, ls__cut_pieces(sent, size, sizeof *sent),
                      ls__cut_pieces(offered, size, sizeof *offered))) {
        return false;
    }
    statement *own = &q->statements[op->rank];
    for (int rank = 0; rank < q->ranks; rank++) {
        const ls_shape *expected = ls__comm_op_shape(op, &op->receives, rank);
        if (ls__side_has(&op->receives, rank) && !ls__shape_equal(&offered[rank], expected) &&
            own->misfits++ == 0) {
            own->sender = rank;
            own->sent = offered[rank];
            own->expected = *expected;
        }
    }
    return exchange_statements(q, op);
}

static void tabulate_misfits(inquiry *q) {
    const ls__roster *roster = q->link->roster;
    int rows = 0;
    int left_out = 0;
    tabulate_calls(q);
    for (int rank = 0; rank < q->ranks; rank++) {
        const statement *s = &q->statements[rank];
        bool is_shown = s->misfits > 0 && rows++ < MOST_ROWS;
        left_out += s->misfits - is_shown;
        if (is_shown) {
            ls__text_append(q->text, sizeof q->text,
                            "\n  rank %d sends %s to rank %d, which expects %s  <- different shape",
                            ls__rank_in_job(roster, s->sender), ls__shape_phrase(&s->sent).text,
                            ls__rank_in_job(roster, rank), ls__shape_phrase(&s->expected).text);
        }
    }
    if (left_out > 0) {
        ls__text_append(q->text, sizeof q->text, "\n  and %d more %s", left_out,
                        left_out == 1 ? "pair" : "pairs");
    }
}

/* The ranks have scopes of equal length. Checks the items one by one, with no payload. */
static const ls__comm_op *find_odd_item(inquiry *q, const ls__comm_op *scope) {
    for (int64_t i = 0; i < scope->call.count; i++) {
        ls__comm_op probe = ls__comm_op_internal(scope, (ls__side){0}, (ls__side){0});
        probe.print.digest = scope->items[i].print.digest;
        probe.print.balance = scope->items[i].print.balance;
        ls__outcome outcome = q->link->table->run(q->link, &probe);
        if (outcome != LS__DONE) {
            return outcome == LS__DISAGREED ? &scope->items[i] : NULL;
        }
    }
    return NULL;
}

static bool inquire(inquiry *q, const ls__comm_op *op, const char *reason) {
    snprintf(q->text, HEADLINE_BYTES, "the ranks of group \"%s\" disagree on call %" PRIu64,
             q->link->roster->name, op->call.sequence);
    if (op->call.kind == LS__JOIN) {
        snprintf(q->text, HEADLINE_BYTES, "the ranks disagree on the group that they are joining");
    }
    if (!state_call(q, op, reason)) {
        return false;
    }
    ls__comm_op item;
    if (all_calls_agree(q) && op->items != NULL) {
        const ls__comm_op *odd = find_odd_item(q, op);
        if (odd == NULL) {
            return false;
        }
        ls__text_append(q->text, HEADLINE_BYTES, ", in number %td of %" PRId64 " coalesced calls",
                        odd - op->items + 1, op->call.count);
        item = *odd;
        item.call.sequence = op->call.sequence;
        item.timeout = op->timeout;
        op = &item;
        if (!state_call(q, op, "")) {
            return false;
        }
    }
    ls__text_append(q->text, sizeof q->text, ":");
    if (!all_calls_agree(q)) {
        tabulate_calls(q);
    } else if (state_misfits(q, op)) {
        tabulate_misfits(q);
    } else {
        return false;
    }
    return true;
}

ls__outcome ls__explain_mismatch(ls__link *link, const ls__comm_op *op, const char *reason) {
    inquiry q = {link, op->ranks};
    q.statements = ls__alloc((size_t)op->ranks, sizeof *q.statements);
    q.shapes = ls__alloc(2 * (size_t)op->ranks, sizeof *q.shapes);
    bool is_explained = q.statements != NULL && q.shapes != NULL && inquire(&q, op, reason);
    free(q.statements);
    free(q.shapes);
    if (is_explained) {
        ls_error_set(LS_ERR_MISMATCH, "%s", q.text);
        return LS__DISAGREED;
    }
    /* Mostly the group has failed already, and that cause stands. */
    ls_error_clear();
    ls__link_abort(link, "the ranks disagree on a call, and cannot find out how");
    return LS__FAILED;
}
