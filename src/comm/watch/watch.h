/* Waiting for other ranks, and finding out why they do not come. */
#ifndef LS_COMM_WATCH_WATCH_H
#define LS_COMM_WATCH_WATCH_H

#include "comm/link.h"
#include "comm/watch/pace.h"

/* One call's wait. Its owner fills the first part. */
typedef struct ls__watch {
    ls__link *link;
    ls__lane lane;
    const ls__call *call;
    double timeout;
    ls__need need;
    bool (*awaits)(const void *context, int rank);
    void *context;

    double since; /* the start, or the last time that anything moved */
    int notes;
    int slot;
    const char *fate; /* of the rank `suspect`, seen at the last patrol, or NULL */
    int suspect;
} ls__watch;

typedef enum ls__patrol {
    LS__KEEP_WAITING,
    LS__LOOK_AGAIN, /* and then patrol at once: a rank is gone, but may have done its part first */
    LS__GIVE_UP     /* the group has failed */
} ls__patrol;

/* Fails the group if an awaited rank is gone, in a deadlock, at the deadline or on an interruption.
 * Otherwise shows the wait on this process's page, and writes a note if one is due. */
ls__patrol ls__watch_patrol(ls__watch *watch);

void ls__watch_end(ls__watch *watch);

/* The pace that suits the link's lane. */
ls__pace ls__watch_pace(const ls__link *link, ls__lane lane, ls__need need);

typedef enum ls__sight { LS__IDLE, LS__MOVED, LS__OVER } ls__sight;

/* Calls `look` on the watch's context until it is over. False if the group fails first. */
bool ls__wait(ls__watch *watch, ls__sight (*look)(void *context));

/* Whether the program wants this thread to stop waiting. */
bool ls__is_interrupted(void);

#endif
