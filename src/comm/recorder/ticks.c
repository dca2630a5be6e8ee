#include "comm/recorder/ticks.h"

#include <string.h>
#include <time.h>

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t ls__wall_clock(void) {
    return read_clock(CLOCK_REALTIME);
}

/* The kernel keeps time by the counter only if it is steady, and the same on all cores. */
static bool kernel_trusts_counter(void) {
    char source[8] = "";
    FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
    if (file != NULL) {
        source[fread(source, 1, sizeof source - 1, file)] = '\0';
        fclose(file);
    }
    return strcmp(source, "tsc\n") == 0;
}

int64_t ls__ticks(const ls__tick_origin *origin) {
#if defined(__x86_64__)
    if (origin->has_counter) {
        return (int64_t)__builtin_ia32_rdtsc();
    }
#endif
    (void)origin;
    return read_clock(CLOCK_MONOTONIC);
}

/* The tightest of a few tries, since the thread may lose its core between two readings. */
static int64_t read_beside_ticks(const ls__tick_origin *origin, clockid_t clock, int64_t *ticks) {
    int64_t time = 0;
    int64_t least_gap = INT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        int64_t before = ls__ticks(origin);
        int64_t now = read_clock(clock);
        int64_t gap = ls__ticks(origin) - before;
        if (gap < least_gap) {
            least_gap = gap;
            time = now;
            *ticks = before + gap / 2;
        }
    }
    return time;
}

ls__tick_origin ls__tick_origin_now(void) {
    ls__tick_origin origin = {kernel_trusts_counter()};
    origin.nanoseconds = read_beside_ticks(&origin, CLOCK_MONOTONIC, &origin.ticks);
    return origin;
}

ls__tick_scale ls__tick_scale_now(const ls__tick_origin *origin) {
    ls__tick_scale scale = {.nanoseconds_per_tick = 1};
    int64_t elapsed =
        read_beside_ticks(origin, CLOCK_MONOTONIC, &scale.ticks) - origin->nanoseconds;
    if (scale.ticks > origin->ticks) {
        scale.nanoseconds_per_tick = (double)elapsed / (double)(scale.ticks - origin->ticks);
    }
    scale.wall_clock = read_beside_ticks(origin, CLOCK_REALTIME, &scale.ticks);
    return scale;
}

int64_t ls__ticks_to_wall_clock(const ls__tick_scale *scale, int64_t ticks) {
    double ago = ((double)scale->ticks - (double)ticks) * scale->nanoseconds_per_tick;
    return ticks == 0 ? 0 : scale->wall_clock - (int64_t)ago;
}
