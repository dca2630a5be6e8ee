#include "base/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The number that is word `position` (0 or 1) of a file. "max", -1 or no file give infinity. */
static double read_limit(const char *folder, const char *name, int position) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return INFINITY;
    }
    char words[2][32] = {"", ""};
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    double value = count > position ? strtod(words[position], NULL) : 0;
    return value > 0 ? value : INFINITY;
}

static void tighten(double *limit, double value) {
    if (value < *limit) {
        *limit = value;
    }
}

static void tighten_cores(ls__limits *limits, double quota, double period) {
    if (!isinf(period)) {
        tighten(&limits->cores, quota / period);
    }
}

static void read_folder(ls__limits *limits, const char *folder) {
    tighten_cores(limits, read_limit(folder, "cpu.max", 0), read_limit(folder, "cpu.max", 1));
    tighten_cores(limits, read_limit(folder, "cpu.cfs_quota_us", 0),
                  read_limit(folder, "cpu.cfs_period_us", 0));
    tighten(&limits->memory, read_limit(folder, "memory.max", 0));
    tighten(&limits->memory, read_limit(folder, "memory.limit_in_bytes", 0));
}

/* A line reads "id:controllers:/path". Version 2 has no controllers there, and one hierarchy. */
static void read_hierarchy(ls__limits *limits, const char *root, char *line) {
    line[strcspn(line, "\n")] = '\0';
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    char *group = line;
    while (group != NULL) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
        read_folder(limits, folder);
        char *last_slash = strrchr(group, '/');
        if (last_slash == NULL) {
            break;
        }
        *last_slash = '\0';
    }
}

ls__limits ls__cgroup_limits(const char *root) {
    ls__limits limits = {INFINITY, INFINITY};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return limits;
    }
    char line[1024];
    while (fgets(line, sizeof line, file) != NULL) {
        read_hierarchy(&limits, root, line);
    }
    fclose(file);
    return limits;
}
