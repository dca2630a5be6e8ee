/* The recorder's clock. Reading the time twice would be a quarter of a short collective, so records
 * hold the processor's own counter, and whoever reads them turns that into a time. */
#ifndef LS_COMM_RECORDER_TICKS_H
#define LS_COMM_RECORDER_TICKS_H

#include <lockstep/base.h>

/* A moment on two clocks, from which the counter's rate can be worked out later. */
typedef struct ls__tick_origin {
    bool has_counter; /* if not, ticks are nanoseconds of CLOCK_MONOTONIC */
    int64_t ticks;
    int64_t nanoseconds;
} ls__tick_origin;

ls__tick_origin ls__tick_origin_now(void);
int64_t ls__ticks(const ls__tick_origin *origin);

/* For a process on the host where the ticks were taken. */
typedef struct ls__tick_scale {
    int64_t ticks;
    int64_t wall_clock;
    double nanoseconds_per_tick;
} ls__tick_scale;

ls__tick_scale ls__tick_scale_now(const ls__tick_origin *origin);

/* Nanoseconds since 1970, or 0 for 0. */
int64_t ls__ticks_to_wall_clock(const ls__tick_scale *scale, int64_t ticks);

int64_t ls__wall_clock(void);

#endif
