/* A job's calls as Chrome trace JSON, which Perfetto opens. */
#ifndef LS_COMM_RECORDER_TIMELINE_H
#define LS_COMM_RECORDER_TIMELINE_H

#include "comm/recorder/history.h"

/* Replaces no file but an earlier timeline. Sorts each rank's calls by their start. */
bool ls__timeline_write(ls__history *history, const char *path);

#endif
