#ifndef LS_BASE_CGROUP_H
#define LS_BASE_CGROUP_H

/* Infinity stands for no limit. */
typedef struct ls__limits {
    double cores;
    double memory; /* bytes */
} ls__limits;

/* The tightest limits on this process's control group and its ancestors, in version 1 or 2.
 * `root` is put before /proc and /sys: "" for the real ones. */
ls__limits ls__cgroup_limits(const char *root);

#endif
