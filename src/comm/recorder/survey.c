#include "comm/recorder/survey.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "comm/recorder/reader.h"

/* Ids are reused while we walk, so a line of ancestors could seem to have no end. */
enum { MOST_ANCESTORS = 1024 };

/* The number that a folder of /proc is named by, or -1. */
static int number_of(const struct dirent *entry) {
    char *end = NULL;
    long number = strtol(entry->d_name, &end, 10);
    return *end == '\0' ? (int)number : -1;
}

/* 0 if there is none. */
static int parent_of(int pid) {
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (file == NULL) {
        return 0;
    }
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text, ')');
    return name_end == NULL || strlen(name_end) < 4 ? 0 : (int)strtol(name_end + 3, NULL, 10);
}

bool ls__process_descends_from(int pid, int ancestor) {
    for (int steps = 0; pid > 0 && pid != ancestor && steps < MOST_ANCESTORS; steps++) {
        pid = parent_of(pid);
    }
    return pid == ancestor;
}

static void add_sighting(ls__survey *survey, const ls__sighting *found) {
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->sightings[i].head.token == found->head.token) {
            if (ls__sighting_is_alive(found)) {
                survey->sightings[i] = *found;
            }
            return;
        }
    }
    ls__sighting *grown =
        ls__grow(survey->sightings, &survey->capacity, survey->count, sizeof *grown);
    if (grown != NULL) {
        survey->sightings = grown;
        grown[survey->count++] = *found;
    }
}

static void look_at_descriptor(ls__survey *survey, int pid, int number) {
    int fd = ls__page_open_foreign(pid, number);
    if (fd < 0) {
        return;
    }
    ls__sighting found = {.holder = pid, .number = number};
    if (ls__page_read_head(fd, &found.head)) {
        memcpy(found.job, found.head.job, sizeof found.job);
        add_sighting(survey, &found);
    } else if (found.head.version[0] != '\0') {
        survey->foreign_pid = pid;
    }
    close(fd);
}

static void look_at_process(ls__survey *survey, int pid) {
    char path[64];
    struct stat owner;
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *descriptors = stat(path, &owner) == 0 && owner.st_uid == geteuid() ? opendir(path) : NULL;
    if (descriptors == NULL) {
        return;
    }
    for (struct dirent *entry; (entry = readdir(descriptors)) != NULL;) {
        if (number_of(entry) >= 0) {
            look_at_descriptor(survey, pid, number_of(entry));
        }
    }
    closedir(descriptors);
}

/* Until they have met, the ranks of a launcher other than ours each have a name of their own for
 * the job, which starts with their pid. Those that have the same parent belong together. */
static void gather_unmet_ranks(ls__survey *survey) {
    for (size_t i = 0; i < survey->count; i++) {
        ls__sighting *sighting = &survey->sightings[i];
        if (sighting->head.job_size == 0 && strtol(sighting->job, NULL, 10) == sighting->head.pid) {
            snprintf(sighting->job, sizeof sighting->job, "under process %d",
                     parent_of(sighting->head.pid));
        }
    }
}

static int by_job_and_rank(const void *a, const void *b) {
    const ls__sighting *first = a;
    const ls__sighting *second = b;
    int order = strcmp(first->job, second->job);
    order = order != 0 ? order : first->head.job_rank - second->head.job_rank;
    return order != 0 ? order : ls__sighting_is_alive(second) - ls__sighting_is_alive(first);
}

bool ls__survey_take(ls__survey *survey) {
    *survey = (ls__survey){NULL};
    DIR *processes = opendir("/proc");
    if (processes == NULL) {
        ls__error_errno("cannot list the processes in /proc");
        return false;
    }
    for (struct dirent *entry; ls_ok() && (entry = readdir(processes)) != NULL;) {
        if (number_of(entry) > 0) {
            look_at_process(survey, number_of(entry));
        }
    }
    closedir(processes);
    if (survey->sightings != NULL) {
        gather_unmet_ranks(survey);
        qsort(survey->sightings, survey->count, sizeof *survey->sightings, by_job_and_rank);
    }
    return ls_ok();
}

ls__page *ls__sighting_read(const ls__sighting *sighting) {
    int fd = ls__page_open_foreign(sighting->holder, sighting->number);
    if (fd < 0) {
        return NULL;
    }
    ls__page *page = ls__page_read(fd);
    close(fd);
    if (page != NULL && page->head.token != sighting->head.token) {
        free(page);
        return NULL;
    }
    return page;
}
