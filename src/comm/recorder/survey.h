/* Finding the ranks that run on this host, from outside, through /proc. */
#ifndef LS_COMM_RECORDER_SURVEY_H
#define LS_COMM_RECORDER_SURVEY_H

#include "comm/recorder/page.h"

/* Where a page was found. It is opened anew for each use, so a survey holds no descriptors. */
typedef struct ls__sighting {
    ls__page_head head;
    int holder; /* head.pid, unless that process has ended and a neighbour holds its page */
    int number; /* of the holder's descriptor */
    char job[LS__NAME_BYTES]; /* that it is shown with */
} ls__sighting;

typedef struct ls__survey {
    ls__sighting *sightings; /* by job and then by rank, one to a page; the caller frees them */
    size_t count;
    size_t capacity;
    int foreign_pid; /* a process with a page of another release, or 0 */
} ls__survey;

bool ls__survey_take(ls__survey *survey);

static inline bool ls__sighting_is_alive(const ls__sighting *sighting) {
    return sighting->holder == sighting->head.pid;
}

/* For the caller to free(), or NULL if it has gone since. */
ls__page *ls__sighting_read(const ls__sighting *sighting);

/* True too if they are the same process. */
bool ls__process_descends_from(int pid, int ancestor);

#endif
