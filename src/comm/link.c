#include "comm/link.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/job.h"
#include "comm/recorder/dump.h"
#include "comm/speaker.h"

bool ls__link_init(ls__link *link, const ls__link_table *table, const ls__roster *roster) {
    size_t ranks = (size_t)roster->size;
    link->table = table;
    link->roster = roster;
    link->prints = ls__alloc(ranks, sizeof *link->prints);
    link->reducer.terms = ls__alloc(ranks, sizeof *link->reducer.terms);
    link->reducer.inputs = ls__alloc(ranks, sizeof *link->reducer.inputs);
    return ls_ok();
}

void ls__link_release(ls__link *link) {
    free(link->prints);
    free(link->reducer.terms);
    free((void *)link->reducer.inputs);
}

ls__print ls__link_print(const ls__comm_op *op) {
    ls__print print = op->print;
    if (print.digest != 0) {
        print.digest = ls__mix(print.digest, op->call.sequence) | 1;
    }
    return print;
}

bool ls__link_agrees(ls__link *link, const ls__comm_op *op, int64_t *longest) {
    const ls__print *prints = link->prints;
    bool agreed = prints[0].digest != 0;
    uint64_t balance = 0;
    *longest = 0;
    for (int rank = 0; rank < op->ranks; rank++) {
        agreed = agreed && prints[rank].digest == prints[0].digest;
        balance += prints[rank].balance;
        *longest = ls__max(*longest, prints[rank].longest);
    }
    if (!agreed || balance != 0) {
        return false;
    }
    if (op->reduces) {
        ls__reducer_plan(&link->reducer, &op->call, prints, op->ranks);
    }
    return true;
}

bool ls__link_rank_has_exited(const ls__link *link, int rank) {
    int job_rank = ls__rank_in_job(link->roster, rank);
    return link->roster->has_job_ranks && job_rank < LS__MAX_LOCAL_RANKS &&
           ls__job_rank_has_exited(job_rank);
}

void ls__link_fail(ls__link *link, const ls__failure *failure) {
    const ls__roster *roster = link->roster;
    if (link->table->failure(link, LS__NOTICE_LANE) != NULL) {
        return;
    }
    /* Before the peers hear of it, or the launcher might get one of their echoes first. */
    if (roster->size > 1 && roster->has_job_ranks) {
        ls__job_post_failure(ls__rank_in_job(roster, failure->culprit), failure->error.code,
                             failure->error.message);
    }
    if (link->table->fail(link, failure)) {
        ls__dump_absent_ranks(roster, &failure->absent);
    }
}

static void dump_once(ls__link *link, const ls__failure *failure) {
    if (failure != NULL && !atomic_exchange(&link->has_dumped, true)) {
        ls__dump_after_error(link->roster, &failure->error);
    }
}

ls__failure ls__own_failure(const ls__roster *roster, ls_status code, const char *reason) {
    ls__failure failure = {.error.code = code, .culprit = roster->rank};
    snprintf(failure.error.message, sizeof failure.error.message, "rank %d failed: %s",
             ls__rank_in_job(roster, roster->rank), reason);
    return failure;
}

void ls__failure_add_host(ls__failure *failure, const ls__roster *roster) {
    ls__phrase host = ls__host_phrase(roster, failure->culprit);
    if (host.text[0] != '\0') {
        ls__text_append(failure->error.message, sizeof failure->error.message, " (rank %d ran%s)",
                        ls__rank_in_job(roster, failure->culprit), host.text);
    }
}

void ls__link_abort(ls__link *link, const char *reason) {
    const ls__roster *roster = link->roster;
    ls__failure failure = ls__own_failure(roster, LS_ERR_PEER, reason);
    failure.is_printed = ls__speaker_has_printed();
    ls__failure_add_host(&failure, roster);
    ls__speaker_note_failure(roster, &failure);
    ls__link_fail(link, &failure);
    dump_once(link, link->table->failure(link, LS__NOTICE_LANE));
}

const ls__failure *ls__link_report(ls__link *link) {
    const ls__failure *failure = link->table->failure(link, LS__NOTICE_LANE);
    if (failure == NULL) {
        return NULL;
    }
    dump_once(link, failure);
    ls__speaker_note_failure(link->roster, failure);
    /* An interruption is one rank's own affair. To its peers, that rank has failed. */
    bool is_foreign =
        failure->error.code == LS_ERR_INTERRUPTED && failure->culprit != link->roster->rank;
    ls_error_set(is_foreign ? LS_ERR_PEER : failure->error.code, "%s", failure->error.message);
    return failure;
}
