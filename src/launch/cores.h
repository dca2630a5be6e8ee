/* Sharing the cores among the ranks. */
#ifndef LS_LAUNCH_CORES_H
#define LS_LAUNCH_CORES_H

#include "base/binding.h"
#include "base/job.h"

typedef struct ls__core_plan {
    bool binds;
    int threads; /* for each rank, so that all compute alike */
    cpu_set_t all;
    cpu_set_t shares[LS__MAX_LOCAL_RANKS]; /* if it binds */
} ls__core_plan;

typedef struct ls__core_request {
    int ranks;
    int threads; /* 0 for as many as fit */
    bool binds;
    cpu_set_t mask;
    int allowance;    /* how many of those may be busy at once */
    const char *root; /* put before /sys: "" for the real one */
} ls__core_request;

/* Binds only if ranks times threads fit the allowance, and each rank's threads fit its share. */
void ls__cores_plan(const ls__core_request *request, ls__core_plan *plan);

#endif
