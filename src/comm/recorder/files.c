#include "comm/recorder/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/env.h"

enum { MOST_KEPT_JOBS = 32 };

static const char rank_infix[] = "-rank-";

/* Whether this is what follows the job in a dump's name. */
static bool is_dump_suffix(const char *text) {
    if (strncmp(text, rank_infix, strlen(rank_infix)) != 0) {
        return false;
    }
    text += strlen(rank_infix);
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && strcmp(text + digits, ".jsonl") == 0;
}

/* Hidden files are left out, such as the ._NAME that macOS puts beside each file of an archive. */
bool ls__is_dump_name(const char *name) {
    for (const char *at = name; *at != '\0' && *name != '.'; at++) {
        if (is_dump_suffix(at)) {
            return true;
        }
    }
    return false;
}

/* ---- The default place: $TMPDIR/lockstep-UID/JOB ---- */

typedef struct job_folder {
    double dumped; /* when its newest dump was written */
    char job[LS__NAME_BYTES];
} job_folder;

static void name_root(char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/lockstep-%u", ls__env_text("TMPDIR", "/tmp"), geteuid());
}

/* Anyone could have made it, in a shared /tmp. */
static bool check_root(const char *root) {
    struct stat folder;
    if (lstat(root, &folder) == 0 && (!S_ISDIR(folder.st_mode) || folder.st_uid != geteuid())) {
        ls_error_set(LS_ERR_STATE, "%s is not a folder of this user; set LOCKSTEP_TRACE_DIR", root);
    }
    return ls_ok();
}

/* Returns the time of the job's newest dump, or 0 if it has none. No link is followed. */
static double visit_dumps(const char *root, const char *job, bool removes) {
    char path[PATH_MAX + LS__NAME_BYTES];
    snprintf(path, sizeof path, "%s/%s", root, job);
    struct stat file;
    DIR *folder = lstat(path, &file) == 0 && S_ISDIR(file.st_mode) ? opendir(path) : NULL;
    if (folder == NULL) {
        return 0;
    }
    double newest = 0;
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        const char *name = entry->d_name;
        if (strncmp(name, job, strlen(job)) != 0 || !is_dump_suffix(name + strlen(job)) ||
            fstatat(dirfd(folder), name, &file, AT_SYMLINK_NOFOLLOW) != 0) {
            continue;
        }
        double written = (double)file.st_mtim.tv_sec + (double)file.st_mtim.tv_nsec * 1e-9;
        newest = written > newest ? written : newest;
        if (removes) {
            unlinkat(dirfd(folder), name, 0);
        }
    }
    closedir(folder);
    if (removes) {
        rmdir(path);
    }
    return newest;
}

static int newest_first(const void *a, const void *b) {
    double first = ((const job_folder *)a)->dumped;
    double second = ((const job_folder *)b)->dumped;
    return (first < second) - (first > second);
}

/* The jobs that have dumps, newest first, for the caller to free. */
static job_folder *list_jobs(const char *root, size_t *count) {
    job_folder *jobs = NULL;
    size_t capacity = 0;
    *count = 0;
    DIR *folder = opendir(root);
    if (folder == NULL) {
        return NULL;
    }
    for (struct dirent *entry; ls_ok() && (entry = readdir(folder)) != NULL;) {
        bool may_be_job = entry->d_name[0] != '.' && strlen(entry->d_name) < LS__NAME_BYTES;
        double dumped = may_be_job ? visit_dumps(root, entry->d_name, false) : 0;
        job_folder *grown = dumped > 0 ? ls__grow(jobs, &capacity, *count, sizeof *jobs) : NULL;
        if (grown != NULL) {
            jobs = grown;
            jobs[*count].dumped = dumped;
            snprintf(jobs[(*count)++].job, LS__NAME_BYTES, "%s", entry->d_name);
        }
    }
    closedir(folder);
    if (jobs != NULL) {
        qsort(jobs, *count, sizeof *jobs, newest_first);
    }
    return jobs;
}

/* Other ranks of the new job may or may not have dumped by now, so it is counted apart. */
static void make_room_for(const char *root, const char *new_job) {
    size_t count = 0;
    job_folder *jobs = list_jobs(root, &count);
    int kept = 1;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(jobs[i].job, new_job) != 0 && ++kept > MOST_KEPT_JOBS) {
            visit_dumps(root, jobs[i].job, true);
        }
    }
    free(jobs);
}

bool ls__dump_find_latest_folder(char path[PATH_MAX]) {
    const char *chosen = ls__env_text("LOCKSTEP_TRACE_DIR", NULL);
    if (chosen != NULL) {
        snprintf(path, PATH_MAX, "%s", chosen);
        return true;
    }
    name_root(path);
    size_t count = 0;
    job_folder *jobs = check_root(path) ? list_jobs(path, &count) : NULL;
    if (jobs == NULL) {
        ls_error_set(LS_ERR_STATE,
                     "no job has dumped to %s; for one that is running, use `lockstep status "
                     "--dump DIR`",
                     path);
    } else {
        ls__text_append(path, PATH_MAX, "/%s", jobs[0].job);
    }
    free(jobs);
    return ls_ok();
}

static bool make_folders(const char *path) {
    char partial[PATH_MAX];
    for (size_t length = 1; length <= strlen(path) && length < sizeof partial; length++) {
        snprintf(partial, length + 1, "%s", path);
        if ((path[length] == '/' || path[length] == '\0') && mkdir(partial, 0700) != 0 &&
            errno != EEXIST) {
            ls__error_errno("cannot make the folder %s", partial);
            return false;
        }
    }
    return true;
}

static void make_default_folder(const char *job, char path[PATH_MAX]) {
    char root[PATH_MAX];
    name_root(root);
    snprintf(path, PATH_MAX, "%s/%s", root, job);
    if (make_folders(root) && check_root(root) && mkdir(path, 0700) == 0) {
        make_room_for(root, job);
    }
}

bool ls__dump_prepare_path(const ls__page_head *head, const char *folder, char path[PATH_MAX]) {
    folder = folder != NULL ? folder : ls__env_text("LOCKSTEP_TRACE_DIR", NULL);
    snprintf(path, PATH_MAX, "%s", folder == NULL ? "" : folder);
    if (folder == NULL) {
        make_default_folder(head->job, path);
    } else if (*folder == '\0') {
        ls_error_set(LS_ERR_ARGUMENT, "the name of the folder for dumps is empty");
    } else {
        make_folders(path);
    }
    ls__text_append(path, PATH_MAX, "/%s%s%d.jsonl", head->job, rank_infix, head->job_rank);
    return ls_ok();
}

/* ---- Writing ---- */

typedef struct sink {
    int fd;
    rlim_t room; /* a write past the limit on file size would raise SIGXFSZ */
    int failure; /* an errno */
} sink;

static ssize_t write_to_sink(void *cookie, const char *bytes, size_t size) {
    sink *to = cookie;
    if (size > to->room) {
        to->failure = EFBIG;
    }
    for (size_t done = 0; done < size && to->failure == 0;) {
        ssize_t written = write(to->fd, bytes + done, size - done);
        if (written >= 0) {
            done += (size_t)written;
            to->room -= (rlim_t)written;
        } else if (errno != EINTR) {
            to->failure = errno;
        }
    }
    return to->failure == 0 ? (ssize_t)size : 0;
}

/* Closes the descriptor. Returns an errno, or 0. */
static int fill_and_close(int fd, void (*fill)(FILE *, const void *), const void *content) {
    struct rlimit limit = {RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    sink to = {fd, limit.rlim_cur};
    FILE *file = fopencookie(&to, "w", (cookie_io_functions_t){.write = write_to_sink});
    if (file == NULL) {
        to.failure = ENOMEM;
    } else {
        fill(file, content);
        fclose(file);
    }
    return close(fd) != 0 && to.failure == 0 ? errno : to.failure;
}

/* Under another name first, since a rank and its peer may dump the same page at once. */
bool ls__write_whole_file(const char *path, void (*fill)(FILE *file, const void *content),
                          const void *content) {
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = ls__above_standard_streams(mkostemp(draft, O_CLOEXEC));
    if (fd < 0) {
        ls__error_errno("cannot write %s", path);
        return false;
    }
    errno = fill_and_close(fd, fill, content);
    if (errno != 0 || rename(draft, path) != 0) {
        ls__error_errno("cannot write %s", path);
        unlink(draft);
    }
    return ls_ok();
}
