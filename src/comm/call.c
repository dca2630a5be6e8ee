#include "comm/call.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/shape.h"
#include "comm/reduce.h"

void ls__call_set_label(ls__call *call, const char *label) {
    if (label == NULL || *label == '\0') {
        return;
    }
    size_t length = strlen(label);
    size_t room = sizeof call->label - 1;
    size_t kept = length < room ? length : room;
    call->label_hash = ls__hash_text(label);
    memcpy(call->label, label + length - kept, kept + 1);
}

const char *ls__call_kind_name(ls__call_kind kind) {
    static const char *const names[] = {
        [LS__ALL_REDUCE] = "all_reduce",
        [LS__BROADCAST] = "broadcast",
        [LS__BARRIER] = "barrier",
        [LS__DUPLICATE] = "group_duplicate",
    };
    return names[kind];
}

ls__phrase ls__call_phrase(const ls__call *call) {
    ls__phrase phrase = {""};
    char *text = phrase.text;
    const size_t room = sizeof phrase.text;
    ls__text_append(text, room, "%s(", ls__call_kind_name(call->kind));
    if (call->refused) {
        ls__text_append(text, room, "invalid arguments");
    } else if (call->kind == LS__ALL_REDUCE) {
        ls__text_append(text, room, "%s %s, %s", ls_dtype_name(call->dtype),
                        ls__shape_phrase(&call->shape).text, ls__reduction_name(call->reduction));
    } else if (call->kind == LS__BROADCAST) {
        ls__text_append(text, room, "%s %s, root %d", ls_dtype_name(call->dtype),
                        ls__shape_phrase(&call->shape).text, call->root);
    }
    ls__text_append(text, room, ")");
    if (call->label[0] != '\0') {
        ls__text_append(text, room, " \"%s\"", call->label);
    }
    return phrase;
}

/* Names the first field in which two calls differ, or returns NULL. */
static const char *difference(const ls__call *a, const ls__call *b) {
    if (a->refused != b->refused) {
        return "arguments";
    }
    if (a->sequence != b->sequence) {
        return "sequence number";
    }
    if (a->kind != b->kind) {
        return "operation";
    }
    if (a->dtype != b->dtype) {
        return "element type";
    }
    if (!ls__shape_equal(&a->shape, &b->shape)) {
        return "shape";
    }
    if (a->reduction != b->reduction) {
        return "reduction";
    }
    if (a->root != b->root) {
        return "root";
    }
    return a->label_hash != b->label_hash ? "label" : NULL;
}

/* The call that most ranks made; the lowest rank's in a tie. */
static const ls__call *commonest(const ls__call *const *calls, int size) {
    const ls__call *best = calls[0];
    int best_votes = 0;
    for (int candidate = 0; candidate < size; candidate++) {
        int votes = 0;
        for (int rank = 0; rank < size; rank++) {
            votes += difference(calls[candidate], calls[rank]) == NULL;
        }
        if (votes > best_votes && !calls[candidate]->refused) {
            best = calls[candidate];
            best_votes = votes;
        }
    }
    return best;
}

/* One row for each run of ranks that made the same call, the odd ones marked. */
static void report_mismatch(const char *group_name, const ls__call *const *calls, int size) {
    const ls__call *usual = commonest(calls, size);
    char table[LS__MESSAGE_BYTES] = "";
    int last = 0;
    for (int first = 0; first < size; first = last + 1) {
        last = first;
        while (last + 1 < size && difference(calls[first], calls[last + 1]) == NULL) {
            last++;
        }
        if (first == last) {
            ls__text_append(table, sizeof table, "\n  rank %d: ", first);
        } else {
            ls__text_append(table, sizeof table, "\n  ranks %d-%d: ", first, last);
        }
        ls__text_append(table, sizeof table, "%s", ls__call_phrase(calls[first]).text);
        const char *field = difference(usual, calls[first]);
        if (field != NULL) {
            ls__text_append(table, sizeof table, "  <- different %s", field);
        }
    }
    ls_error_set(LS_ERR_MISMATCH, "the ranks of group \"%s\" disagree on call %" PRIu64 ":%s",
                 group_name, usual->sequence, table);
}

bool ls__calls_agree(const char *group_name, const ls__call *const *calls, int size) {
    for (int rank = 0; rank < size; rank++) {
        if (calls[rank]->refused || difference(calls[0], calls[rank]) != NULL) {
            report_mismatch(group_name, calls, size);
            return false;
        }
    }
    return true;
}
