/* `lockstep bench`: the time of one collective, checks included. */
#include <lockstep/lockstep.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "flags.h"
#include "job.h"
#include "spelling.h"
#include "terminal.h"

enum { WARM_BATCHES = 2, TIMED_BATCHES = 15, MOST_SIZES = 64 };

/* Each works in place on `count` floats. The piece of a rank is as large as that allows. */
typedef void (*collective)(ls_group *group, float *data, int64_t count);

static void all_reduce(ls_group *group, float *data, int64_t count) {
    ls_all_reduce(group, ls_buffer_of(data, LS_FLOAT32, count), LS_SUM, NULL);
}

static void broadcast(ls_group *group, float *data, int64_t count) {
    ls_broadcast(group, ls_buffer_of(data, LS_FLOAT32, count), 0, NULL);
}

static void reduce_scatter(ls_group *group, float *data, int64_t count) {
    int64_t piece = count / ls_group_size(group);
    ls_reduce_scatter(group, ls_buffer_of(data + ls_group_rank(group) * piece, LS_FLOAT32, piece),
                      ls_buffer_of(data, LS_FLOAT32, piece * ls_group_size(group)), LS_SUM, NULL);
}

static void all_gather(ls_group *group, float *data, int64_t count) {
    int64_t piece = count / ls_group_size(group);
    ls_all_gather(group, ls_buffer_of(data, LS_FLOAT32, piece * ls_group_size(group)),
                  ls_buffer_of(data + ls_group_rank(group) * piece, LS_FLOAT32, piece), NULL);
}

static const struct {
    const char *name;
    collective run;
} collectives[] = {
    {"allreduce", all_reduce},
    {"reducescatter", reduce_scatter},
    {"allgather", all_gather},
    {"broadcast", broadcast},
};

typedef struct settings {
    collective run;
    int64_t ranks;
    int64_t sizes[MOST_SIZES];
    int size_count;
    bool as_json;
    bool times_private;
    bool times_shared;
} settings;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median over the batches. The values start tiny, so that fifty sums in a row stay finite. */
static double microseconds(ls_group *group, collective run, float *data, int64_t bytes) {
    int64_t count = bytes / (int64_t)sizeof(float);
    int calls = bytes <= 1 << 20 ? 10 : 1;
    calls = bytes <= 1 << 16 ? 50 : calls;
    int64_t offset = ls_group_rank(group) + 1;
    double times[WARM_BATCHES + TIMED_BATCHES];
    for (int batch = 0; batch < WARM_BATCHES + TIMED_BATCHES; batch++) {
        for (int64_t i = 0; i < count; i++) {
            data[i] = 1e-20F * (float)(i % 97 + offset);
        }
        ls_barrier(group, NULL);
        double start = now();
        for (int call = 0; call < calls; call++) {
            run(group, data, count);
        }
        times[batch] = (now() - start) / calls;
    }
    qsort(times + WARM_BATCHES, TIMED_BATCHES, sizeof *times, compare_times);
    return times[WARM_BATCHES + TIMED_BATCHES / 2] * 1e6;
}

static void time_size(ls_group *group, const settings *s, int64_t bytes, bool is_shared) {
    float *data = is_shared ? ls_group_alloc(group, (size_t)bytes) : malloc((size_t)bytes + 1);
    if (data == NULL) {
        ls_error_set(LS_ERR_MEMORY, "cannot allocate %" PRId64 " bytes", bytes);
        return;
    }
    double us = microseconds(group, s->run, data, bytes);
    const char *buffers = is_shared ? "shared" : "private";
    if (ls_ok() && ls_group_rank(group) == 0 && s->as_json) {
        printf("{\"bytes\": %" PRId64 ", \"us\": %.3f, \"buffers\": \"%s\"}\n", bytes, us, buffers);
    } else if (ls_ok() && ls_group_rank(group) == 0) {
        printf("%12" PRId64 "  %-8s%14.3f%10.2f\n", bytes, buffers, us, (double)bytes / us / 1e3);
    }
    fflush(stdout);
    if (is_shared) {
        ls_group_free(data);
    } else {
        free(data);
    }
}

static int bench_as_rank(const settings *s) {
    ls_group *world = ls_group_from_env(NULL);
    if (ls_ok() && ls_group_rank(world) == 0 && !s->as_json) {
        printf("%12s  %-8s%14s%10s\n", "bytes", "buffers", "microseconds", "GB/s");
    }
    for (int i = 0; i < s->size_count && ls_ok(); i++) {
        if (s->times_private) {
            time_size(world, s, s->sizes[i], false);
        }
        if (s->times_shared && ls_ok()) {
            time_size(world, s, s->sizes[i], true);
        }
    }
    int status = exit_status_of_error();
    ls_group_destroy(world);
    return status;
}

static bool read_sizes(settings *s, const char *list) {
    static const char units[] = "KMG";
    for (const char *at = list;; at++) {
        char *end = NULL;
        errno = 0;
        int64_t number = strtoll(at, &end, 10);
        bool is_number = end != at && errno == 0 && number >= 0;
        const char *unit = *end == '\0' ? NULL : strchr(units, *end);
        int shift = unit == NULL ? 0 : 10 * (int)(unit - units + 1);
        at = unit == NULL ? end : end + 1;
        if (!is_number || number > (INT64_C(1) << 40) >> shift || (number << shift) % 4 != 0 ||
            (*at != ',' && *at != '\0') || s->size_count == MOST_SIZES) {
            print_error("--bytes needs at most %d multiples of 4 up to 1024G, such as 8,64K,25M, "
                        "not \"%s\"",
                        MOST_SIZES, list);
            return false;
        }
        s->sizes[s->size_count++] = number << shift;
        if (*at == '\0') {
            return true;
        }
    }
}

static bool read_collective(settings *s, const char *name) {
    suggestion best = {0};
    for (size_t i = 0; i < sizeof collectives / sizeof *collectives; i++) {
        s->run = strcmp(name, collectives[i].name) == 0 ? collectives[i].run : s->run;
        consider_spelling(&best, name, collectives[i].name);
    }
    if (s->run == NULL && best.word != NULL) {
        print_error("bench cannot time \"%s\"; did you mean %s?", name, best.word);
    } else if (s->run == NULL) {
        print_error("bench cannot time \"%s\"; see `lockstep bench --help`", name);
    }
    return s->run != NULL;
}

static bool read_buffers(settings *s, const char *kind) {
    s->times_private = strcmp(kind, "private") == 0 || strcmp(kind, "both") == 0;
    s->times_shared = strcmp(kind, "shared") == 0 || strcmp(kind, "both") == 0;
    if (!s->times_private && !s->times_shared) {
        print_error("--buffers must be private, shared or both, not \"%s\"", kind);
    }
    return s->times_private || s->times_shared;
}

int command_bench(int argc, char **argv) {
    settings s = {0};
    const char *sizes = "8,1K,64K,1M,25M,64M";
    const char *buffers = "both";
    const flag flags[] = {
        {"--ranks", "N", "how many processes to start", .integer = &s.ranks, .least = 1,
         .most = LS_MAX_LOCAL_RANKS, .alias = "-n", .default_help = "those of the launcher, or 1"},
        {"--bytes", "A,B,...", "sizes of the whole buffer", .text = &sizes, .default_help = sizes},
        {"--buffers", "KIND", "private, shared (from ls_group_alloc) or both", .text = &buffers,
         .default_help = buffers},
        {"--json", NULL, "print a JSON object on each line", .on = &s.as_json},
    };
    const command_syntax syntax = {
        .name = "bench",
        .usage = "allreduce|reducescatter|allgather|broadcast [FLAGS]",
        .about =
            "Times a collective on float32 in place, with its checks on. A figure is the median\n"
            "of 15 batches of calls on rank 0, after 2 to warm up.",
        .examples = "  lockstep bench allreduce -n 2\n"
                    "  lockstep bench allgather -n 4 --bytes 1K,25M --json\n",
        .flags = flags,
        .flag_count = sizeof flags / sizeof *flags,
        .mixes_operands = true,
    };
    int status = EXIT_DONE;
    int operand = parse_flags(&syntax, argc, argv, &status);
    if (operand == 0) {
        return status;
    }
    if (operand != argc - 1) {
        print_error("bench needs one collective, such as allreduce; see `lockstep bench --help`");
        return EXIT_USAGE;
    }
    if (!read_collective(&s, argv[operand]) || !read_sizes(&s, sizes) ||
        !read_buffers(&s, buffers)) {
        return EXIT_USAGE;
    }
    if (is_a_rank(s.ranks)) {
        return bench_as_rank(&s);
    }
    return run_own_ranks((int)s.ranks, argc, argv, (ls_launch_opts)LS_DEFAULTS(ls_launch_opts));
}
