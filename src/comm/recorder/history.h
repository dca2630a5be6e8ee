/* The dumps of one job, read back from their files. */
#ifndef LS_COMM_RECORDER_HISTORY_H
#define LS_COMM_RECORDER_HISTORY_H

#include "comm/recorder/page.h"

/* A call as one rank recorded it. Times are nanoseconds since 1970, or 0. */
typedef struct ls__past_call {
    int rank;
    ls__record_state state;
    bool is_message;
    int peer; /* of a send or a receive */
    int tag;
    uint64_t group;
    uint64_t digest;  /* of a collective; 0 if the rank refused it */
    int64_t sequence; /* 0 for the joining of a group, and for a call that is still queued */
    int64_t created;
    int64_t started;
    int64_t ended;
    char op[24];
    char *text; /* printable */
} ls__past_call;

typedef struct ls__past_rank {
    int rank;
    int pid;
    int64_t dumped;
    int64_t lost; /* calls that the ring had dropped */
    ls__past_call *calls;
    size_t count;
    size_t capacity;
    char job[LS__NAME_BYTES];
    char host[LS__NAME_BYTES];
    char mismatch[LS__MESSAGE_BYTES];
    char failure[LS__MESSAGE_BYTES];
} ls__past_rank;

typedef struct ls__past_group {
    uint64_t key;
    char name[LS__NAME_BYTES];
    ls__rank_set ranks;
} ls__past_group;

typedef struct ls__history {
    char job[LS__NAME_BYTES];
    size_t other_dumps; /* in the folder, of older jobs */
    size_t call_count;
    ls__past_rank *ranks[LS_MAX_RANKS]; /* NULL for a rank with no dump */
    ls__past_group *groups;
    size_t group_count;
    size_t group_capacity;
} ls__history;

/* Of the job that dumped last. NULL, with an error that names the file and line, on failure. */
ls__history *ls__history_read(const char *folder);
void ls__history_free(ls__history *history);

/* A group called "?", of no ranks, if no dump lists it. */
const ls__past_group *ls__history_group(const ls__history *history, uint64_t key);

static inline bool ls__past_call_is_unfinished(const ls__past_call *call) {
    return call->state != LS__COMPLETED && call->state != LS__MISMATCHED;
}

#endif
