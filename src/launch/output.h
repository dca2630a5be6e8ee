/* Where each rank's standard output and error go. */
#ifndef LS_LAUNCH_OUTPUT_H
#define LS_LAUNCH_OUTPUT_H

#include <lockstep/launch.h>

#include <limits.h>

#include "base/job.h"

/* A stream's number is its descriptor less one. */
enum { LS__STDOUT, LS__STDERR, LS__STREAMS };

typedef struct ls__output_plan {
    char run_folder[PATH_MAX]; /* "" for no logs */
    bool tags;
    bool is_shown[LS__MAX_LOCAL_RANKS][LS__STREAMS];
} ls__output_plan;

/* Checks the options, and then makes the run's log folder. False with an error. */
bool ls__output_plan_make(ls__output_plan *plan, int ranks, const ls_launch_opts *opts);

/* Each is a descriptor that is closed on exec, or -1. */
typedef struct ls__route {
    int sink;   /* what the rank writes to; with -1, it inherits ours */
    int source; /* what the relay reads, without blocking, to show it */
} ls__route;

/* Fills in both of a rank's routes, even on failure. False with an error. */
bool ls__output_open(const ls__output_plan *plan, int attempt, int rank,
                     ls__route routes[LS__STREAMS]);

void ls__output_log_path(const ls__output_plan *plan, int attempt, int rank, int stream,
                         char path[PATH_MAX]);

#endif
