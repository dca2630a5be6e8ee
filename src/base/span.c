/* A profile is a JSON array of Chrome trace events, written as it grows. Perfetto accepts one with
 * no closing bracket, so a rank that is killed leaves all but its last buffer readable. */
#include "base/span.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/env.h"
#include "base/error.h"

enum {
    NAME_BYTES = 120,
    QUOTED_BYTES = 2 * NAME_BYTES + 1,
    EVENT_BYTES = 2 * QUOTED_BYTES + 160,
    BUFFER_BYTES = 64 << 10,
    MAX_FILE_BYTES = 1 << 30,
};

atomic_bool ls__is_profiling;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    bool is_started;
    char folder[PATH_MAX];
    int fd; /* -1 until the first span, so that a launcher does not overwrite the file of rank 0 */
    int rank;
    int failure;  /* the errno that ended recording early, or 0 */
    int64_t room; /* bytes that the file may still grow by */
    size_t used;
    char buffer[BUFFER_BYTES];
} profile;

int64_t ls__span_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Spans may come before any group is made, so the rank is read as the launchers give it. */
static int own_rank(void) {
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *text = ls__env_text(variables[i], NULL);
        if (text != NULL) {
            return (int)strtol(text, NULL, 10);
        }
    }
    return 0;
}

/* A write past the process's own limit would end it with SIGXFSZ. */
static int64_t largest_file(void) {
    struct rlimit limit;
    bool is_lower = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < MAX_FILE_BYTES;
    return is_lower ? (int64_t)limit.rlim_cur : MAX_FILE_BYTES;
}

static void give_up(int cause) {
    if (profile.failure == 0) {
        profile.failure = cause;
        ls_warn("the profile in %.160s ends early: %s", profile.folder, strerror(cause));
    }
    atomic_store(&ls__is_profiling, false);
}

static void flush(void) {
    for (size_t done = 0; done < profile.used;) {
        ssize_t written = write(profile.fd, profile.buffer + done, profile.used - done);
        if (written < 0 && errno != EINTR) {
            give_up(errno);
            break;
        }
        done += written < 0 ? 0 : (size_t)written;
    }
    profile.used = 0;
}

static void append(const char *text) {
    size_t length = strlen(text);
    if (profile.used + length > sizeof profile.buffer) {
        flush();
    }
    memcpy(profile.buffer + profile.used, text, length);
    profile.used += length;
    profile.room -= (int64_t)length;
}

/* False, with errno set, on failure. */
static bool open_file(void) {
    if (mkdir(profile.folder, 0777) != 0 && errno != EEXIST) {
        return false;
    }
    profile.room = largest_file();
    if (profile.room < EVENT_BYTES) {
        errno = EFBIG;
        return false;
    }
    profile.rank = own_rank();
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/profile-%d.json", profile.folder, profile.rank);
    profile.fd =
        ls__above_standard_streams(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (profile.fd < 0) {
        return false;
    }
    char event[EVENT_BYTES];
    snprintf(event, sizeof event,
             "[{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank %d\"}}",
             profile.rank, profile.rank);
    append(event);
    return true;
}

/* Bytes outside printable ASCII become '?', since a name need not be valid UTF-8. */
static void quote(char quoted[QUOTED_BYTES], const char *text) {
    size_t length = 0;
    for (size_t i = 0; i < NAME_BYTES && text[i] != '\0'; i++) {
        if (text[i] == '"' || text[i] == '\\') {
            quoted[length++] = '\\';
        }
        unsigned char byte = (unsigned char)text[i];
        quoted[length++] = (char)(byte >= ' ' && byte <= '~' ? byte : '?');
    }
    quoted[length] = '\0';
}

static void append_event(ls__span span, int64_t duration) {
    static _Thread_local long thread;
    if (thread == 0) {
        thread = syscall(SYS_gettid);
    }
    char category[QUOTED_BYTES];
    char name[QUOTED_BYTES];
    char event[EVENT_BYTES];
    quote(category, span.category);
    quote(name, span.name);
    snprintf(event, sizeof event,
             ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s\",\"pid\":%d,\"tid\":%ld,"
             "\"ts\":%" PRId64 ".%03d,\"dur\":%" PRId64 ".%03d}",
             category, name, profile.rank, thread, span.start / 1000, (int)(span.start % 1000),
             duration / 1000, (int)(duration % 1000));
    append(event);
}

void ls__span_write(ls__span span) {
    int saved_errno = errno;
    int64_t duration = ls__span_clock() - span.start;
    pthread_mutex_lock(&lock);
    if (profile.is_started && profile.failure == 0) {
        if (profile.fd < 0 && !open_file()) {
            give_up(errno);
        } else if (profile.room < EVENT_BYTES) {
            give_up(EFBIG);
        } else {
            append_event(span, duration < 0 ? 0 : duration);
        }
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

static void arm(const char *folder) {
    snprintf(profile.folder, sizeof profile.folder, "%s", folder);
    profile.is_started = true;
    profile.fd = -1;
    profile.failure = 0;
    profile.used = 0;
    atomic_store(&ls__is_profiling, true);
}

static void finish(void) {
    atomic_store(&ls__is_profiling, false);
    if (profile.is_started && profile.fd >= 0) {
        append("]\n");
        flush();
        close(profile.fd);
    }
    profile.is_started = false;
}

ls_status ls_profile_start(const char *folder) {
    if (!ls__require("profile_start", "the folder", folder)) {
        return ls_error_code();
    }
    pthread_mutex_lock(&lock);
    if (profile.is_started) {
        ls_error_set(LS_ERR_STATE, "profile_start: a profile is already being written to %s",
                     profile.folder);
    } else {
        arm(folder);
        if (!open_file()) {
            ls__error_errno("profile_start: cannot write to %s", folder);
            finish();
        }
    }
    pthread_mutex_unlock(&lock);
    return ls_error_code();
}

ls_status ls_profile_stop(void) {
    pthread_mutex_lock(&lock);
    finish();
    if (profile.failure != 0) {
        errno = profile.failure;
        ls__error_errno("profile_stop: the profile in %s is incomplete", profile.folder);
        profile.failure = 0;
    }
    pthread_mutex_unlock(&lock);
    return ls_error_code();
}

/* The file and the buffer are the parent's, and so may the lock have been. */
static void forget_in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    atomic_store(&ls__is_profiling, false);
    profile.is_started = false;
    profile.failure = 0;
}

__attribute__((constructor)) static void start_from_environment(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
    const char *folder = ls__env_text("LOCKSTEP_PROFILE", NULL);
    if (folder != NULL) {
        arm(folder);
    }
}

__attribute__((destructor)) static void finish_at_exit(void) {
    pthread_mutex_lock(&lock);
    finish();
    pthread_mutex_unlock(&lock);
}
