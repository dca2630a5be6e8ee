/* A process's page: who it is, its groups, what it waits for, and a ring of its latest calls.
 *
 * The page is an anonymous file. Only its owner maps it. Others, and the owner's own dumps, read it
 * through a descriptor from /proc, which only the same user can open. That needs no help from the
 * process, so it works on one that is stopped, and on a dead one if the descriptor was held. */
#ifndef LS_COMM_RECORDER_PAGE_H
#define LS_COMM_RECORDER_PAGE_H

#include <stdatomic.h>

#include "base/error.h"
#include "comm/call.h"
#include "comm/recorder/ticks.h"
#include "comm/roster.h"

#define LS__PAGE_NAME "lockstep-recorder"

enum { LS__MOST_WAITS = 32, LS__MOST_AWAITED = 64, LS__MOST_PAGE_GROUPS = 128 };

typedef struct ls__page_head {
    char version[16];
    int64_t layout; /* sizeof(ls__page) */
    int64_t capacity;
    uint64_t token; /* random, so that a page is not mistaken for another */
    ls__tick_origin origin;
    int pid;
    int job_rank;
    int job_size;
    char job[LS__NAME_BYTES]; /* the same on all its ranks, and fit for a file's name */
    char host[LS__NAME_BYTES];
} ls__page_head;

typedef enum ls__need {
    LS__NEEDS_NOTHING, /* a free slot */
    LS__NEEDS_ALL,     /* a call from each awaited rank */
    LS__NEEDS_ANY,     /* a call from one of them */
    LS__NEEDS_BYTES    /* they have made their calls, and the bytes are on their way */
} ls__need;

/* Times here are ls__now()'s, which all processes of a host share. */
typedef struct ls__wait_entry {
    ls__need need;
    int job_rank;
    double since;
    int count; /* of awaited ranks, which may be more than are listed */
    struct {
        int job_rank;
        int pid; /* 0 if it is not near */
    } awaited[LS__MOST_AWAITED];
    char group[LS__NAME_BYTES];
    ls__call call;
} ls__wait_entry;

typedef struct ls__stall {
    _Atomic uint64_t version;
    double stuck_since;
    double stuck_until; /* 0 unless it has been stuck from one census to another */
    int extent;         /* the slots past this have never been used */
    ls__wait_entry waits[LS__MOST_WAITS];
} ls__stall;

typedef struct ls__verdict {
    double time; /* 0 if there is none */
    int count;
    int pids[LS_MAX_LOCAL_RANKS];
    char text[LS__MESSAGE_BYTES];
} ls__verdict;

typedef enum ls__standing { LS__GROUP_OPEN, LS__GROUP_LEFT, LS__GROUP_FAILED } ls__standing;

typedef struct ls__page_group {
    uint64_t key;
    uint64_t age; /* rises with each group; 0 in a free entry */
    ls__standing standing;
    bool is_in_use;
    char name[LS__NAME_BYTES];
    ls__rank_set job_ranks;
} ls__page_group;

typedef enum ls__record_state {
    LS__SCHEDULED,
    LS__STARTED,
    LS__COMPLETED,
    LS__MISMATCHED,
    LS__ABANDONED, /* its group failed */
    LS__RECORD_STATES
} ls__record_state;

/* Times here are ticks, or 0. In a copy from ls__page_read, they are nanoseconds since 1970. */
typedef struct ls__flight_record {
    _Atomic uint64_t id; /* counts the process's records from 1; 0 while it is being written */
    _Atomic int64_t started;
    _Atomic int64_t ended;
    _Atomic uint64_t sequence;
    atomic_int state; /* an ls__record_state */
    float timeout;
    int64_t created;
    uint64_t group;
    ls__call call;
} ls__flight_record;

typedef struct ls__page {
    ls__page_head head;
    ls__stall stall;
    ls__verdict verdict;
    ls__error mismatch; /* the first one */
    ls__error failure;
    ls__page_group groups[LS__MOST_PAGE_GROUPS];
    _Atomic uint64_t recorded;
    ls__flight_record records[];
} ls__page;

/* Makes this process's page if it has none, for a group that is about to be joined. */
bool ls__page_open(const ls__roster *roster);

/* NULL and -1 before that, and in a forked child. */
ls__page *ls__own_page(void);
int ls__own_page_fd(void);

/* Names the job as `job`, unless a group at least as large has done so. */
void ls__page_name_job(const ls__roster *roster, const char *job);
ls__page_head ls__own_page_head(void);

void ls__page_add_group(const ls__roster *roster);
void ls__page_mark_group(const ls__roster *roster, ls__standing standing);

/* Keeps the first mismatch and the first failure. Returns whether this is one of them. */
bool ls__page_note_error(const ls__error *error, bool is_mismatch);

void ls__page_post_verdict(const ls__verdict *verdict);

/* ---- The ring. A record that has been overwritten is quietly left alone. ---- */

/* `state` is LS__SCHEDULED or LS__STARTED. Returns the record's id. */
uint64_t ls__recorder_add(const ls__roster *roster, const ls__call *call, double timeout,
                          ls__record_state state);
void ls__recorder_start(uint64_t id, uint64_t sequence);
void ls__recorder_end(uint64_t id, ls__record_state state);

/* Turns the times in a copy of a page from ticks into nanoseconds since 1970. */
void ls__page_convert_times(ls__page *copy);

#endif
