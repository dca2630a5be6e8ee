#include "base/binding.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>

#include "base/env.h"
#include "base/text.h"

const char *ls__core_list_read(const char *text, cpu_set_t *cores) {
    CPU_ZERO(cores);
    while (isdigit((unsigned char)*text)) {
        char *end = NULL;
        size_t first = strtoul(text, &end, 10);
        size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        for (size_t core = first; core <= last && core < CPU_SETSIZE; core++) {
            CPU_SET(core, cores);
        }
        text = *end == ',' ? end + 1 : end;
    }
    return text;
}

void ls__core_list_write(const cpu_set_t *cores, char text[LS__CORE_LIST_BYTES]) {
    *text = '\0';
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, cores)) {
            continue;
        }
        if (core == 0 || !CPU_ISSET(core - 1, cores)) {
            ls__text_append(text, LS__CORE_LIST_BYTES, "%s%zu", *text == '\0' ? "" : ",", core);
        } else if (!CPU_ISSET(core + 1, cores)) {
            ls__text_append(text, LS__CORE_LIST_BYTES, "-%zu", core);
        }
    }
}

static bool read_binding(cpu_set_t *share, cpu_set_t *all) {
    const char *rest = ls__core_list_read(ls__env_text(LS__BINDING_VARIABLE, ""), share);
    return *rest == '/' && *ls__core_list_read(rest + 1, all) == '\0' && CPU_COUNT(all) > 0;
}

static bool has_mask(pid_t thread, const cpu_set_t *cores) {
    cpu_set_t mask;
    return sched_getaffinity(thread, sizeof mask, &mask) == 0 && CPU_EQUAL(&mask, cores);
}

bool ls__binding_holds(cpu_set_t *all) {
    cpu_set_t share;
    return read_binding(&share, all) && has_mask(0, &share);
}

static void release(pid_t thread, const cpu_set_t *share, const cpu_set_t *all) {
    if (has_mask(thread, share)) {
        sched_setaffinity(thread, sizeof *all, all);
    }
}

/* A mask belongs to a thread, and OpenMP may have started some already. */
void ls__binding_make_room(int threads) {
    cpu_set_t share;
    cpu_set_t all;
    if (!read_binding(&share, &all) || threads <= CPU_COUNT(&share)) {
        return;
    }
    release(0, &share, &all);
    DIR *tasks = opendir("/proc/self/task");
    if (tasks == NULL) {
        return;
    }
    for (struct dirent *task = readdir(tasks); task != NULL; task = readdir(tasks)) {
        release((pid_t)strtol(task->d_name, NULL, 10), &share, &all);
    }
    closedir(tasks);
}
