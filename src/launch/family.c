/* The guardian is forked from a process that may have threads, so nothing that it runs allocates
 * or takes a lock. That is why /proc is read here with bare system calls. */
#include "launch/family.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/job.h"

/* Not the launcher's name, so that whoever kills that by name leaves the guardian to clean up. */
#define GUARDIAN_NAME "rank-guardian"

/* Only a process that is stuck in the kernel survives SIGKILL for longer, in seconds. */
static const double sweep_seconds = 5;

/* In memory that the guardian shares. */
struct ls__family {
    pid_t guardian;
    char mark[96];  /* "LOCKSTEP_JOB=key" */
    uint64_t birth; /* in the ticks of /proc: no member is older */
    atomic_int count;
    pid_t ranks[LS__MAX_LOCAL_RANKS];
};

typedef struct process {
    pid_t pid;
    pid_t group;
    pid_t session;
    uint64_t birth;
    bool is_running;
    bool is_guardian;
} process;

/* The line reads "pid (name) state", then numbers; the name may hold anything. */
static bool read_process(int folder, process *found) {
    enum { GROUP = 5, SESSION = 6, THREADS = 20, BIRTH = 22 };
    char line[1024];
    int fd = openat(folder, "stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    ssize_t length = read(fd, line, sizeof line - 1);
    close(fd);
    line[length < 0 ? 0 : length] = '\0';
    char *name_end = strrchr(line, ')');
    if (name_end == NULL || strlen(name_end) < 4) {
        return false;
    }
    int64_t fields[BIRTH + 1];
    char *rest = name_end + 3;
    for (int field = 4; field <= BIRTH; field++) {
        fields[field] = strtoll(rest, &rest, 10);
    }
    /* A process whose first thread has ended shows as a zombie while its others run on. */
    bool has_ended = (name_end[2] == 'Z' || name_end[2] == 'X') && fields[THREADS] <= 1;
    *found = (process){.pid = (pid_t)strtol(line, NULL, 10),
                       .group = (pid_t)fields[GROUP],
                       .session = (pid_t)fields[SESSION],
                       .birth = (uint64_t)fields[BIRTH],
                       .is_running = !has_ended,
                       .is_guardian = strstr(line, " (" GUARDIAN_NAME ") ") != NULL};
    return true;
}

/* Whether the process is our user's, and has `mark` among the strings of its environment. */
static bool bears_mark(int folder, const char *mark) {
    struct stat owner;
    bool is_ours = fstat(folder, &owner) == 0 && owner.st_uid == geteuid();
    int fd = is_ours ? openat(folder, "environ", O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) {
        return false;
    }
    bool is_marked = false;
    int matched = 0; /* bytes of the current string, or -1 once it differs */
    char bytes[4096];
    ssize_t count = 0;
    while (!is_marked && (count = read(fd, bytes, sizeof bytes)) > 0) {
        for (ssize_t i = 0; i < count && !is_marked; i++) {
            bool matches = matched >= 0 && bytes[i] == mark[matched];
            if (bytes[i] == '\0') {
                is_marked = matches;
                matched = 0;
            } else {
                matched = matches ? matched + 1 : -1;
            }
        }
    }
    close(fd);
    return is_marked;
}

static bool is_rank(const ls__family *family, pid_t pid) {
    int count = atomic_load(&family->count);
    for (int rank = 0; rank < count; rank++) {
        if (family->ranks[rank] == pid) {
            return true;
        }
    }
    return false;
}

/* Says whether a running process counts. `folder` is its folder in /proc. */
typedef bool (*visitor)(const ls__family *family, int folder, const process *found);

static bool is_in_a_rank_group(const ls__family *family, int folder, const process *found) {
    (void)folder;
    return is_rank(family, found->group);
}

/* The guardian of a job within this job is spared: it has its own family to kill, and then ends. */
static bool kill_if_member(const ls__family *family, int folder, const process *found) {
    bool is_member = is_rank(family, found->session) || bears_mark(folder, family->mark);
    return is_member && !found->is_guardian && kill(found->pid, SIGKILL) == 0;
}

static bool visit(const ls__family *family, int proc, const char *name, visitor counts) {
    int folder = *name >= '1' && *name <= '9' ? openat(proc, name, O_RDONLY | O_CLOEXEC) : -1;
    if (folder < 0) {
        return false;
    }
    process found;
    bool is_counted = read_process(folder, &found) && found.is_running &&
                      found.birth >= family->birth && counts(family, folder, &found);
    close(folder);
    return is_counted;
}

/* False if /proc is absent, or numbers the processes of another namespace. */
static bool read_self(process *self) {
    int folder = open("/proc/self", O_RDONLY | O_CLOEXEC);
    if (folder < 0) {
        return false;
    }
    bool is_ours = read_process(folder, self) && self->pid == getpid();
    close(folder);
    return is_ours;
}

static int count_processes(const ls__family *family, visitor counts) {
    process self;
    int proc = read_self(&self) ? open("/proc", O_RDONLY | O_CLOEXEC) : -1;
    if (proc < 0) {
        return 0;
    }
    int count = 0;
    _Alignas(struct dirent64) char entries[8192];
    long size = 0;
    while ((size = syscall(SYS_getdents64, proc, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            count += visit(family, proc, entry->d_name, counts);
            at += entry->d_reclen;
        }
    }
    close(proc);
    return count;
}

void ls__family_signal(const ls__family *family, int signal_number) {
    int count = atomic_load(&family->count);
    for (int rank = 0; rank < count; rank++) {
        kill(-family->ranks[rank], signal_number);
    }
}

bool ls__family_groups_are_alive(const ls__family *family) {
    return count_processes(family, is_in_a_rank_group) > 0;
}

/* A member may start another while we look, so we look until there is none. */
static void sweep(const ls__family *family) {
    ls__family_signal(family, SIGKILL);
    double deadline = ls__now() + sweep_seconds;
    while (count_processes(family, kill_if_member) > 0 && ls__now() < deadline) {
        ls__sleep(0.002);
    }
}

/* Whoever reads the launcher's output would otherwise wait for the guardian too. */
static void close_all_descriptors(void) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, 0, ~0U, 0) == 0) {
        return;
    }
#endif
    for (int fd = 0; fd < 1024; fd++) {
        close(fd);
    }
}

_Noreturn static void guard(const ls__family *family, pid_t launcher) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, GUARDIAN_NAME);
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    close_all_descriptors();
    while (getppid() == launcher) {
        sigtimedwait(&all, NULL, &(struct timespec){.tv_sec = 1});
    }
    sweep(family);
    _exit(0);
}

static uint64_t birth_of(pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)pid);
    process found = {0};
    int folder = open(path, O_RDONLY | O_CLOEXEC);
    if (folder >= 0) {
        read_process(folder, &found);
        close(folder);
    }
    return found.birth;
}

ls__family *ls__family_new(const char *job_key) {
    ls__family *family =
        mmap(NULL, sizeof *family, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (family == MAP_FAILED) {
        ls__error_errno("cannot start the ranks' guardian");
        return NULL;
    }
    snprintf(family->mark, sizeof family->mark, LS__JOB_KEY_VARIABLE "=%s", job_key);
    pid_t launcher = getpid();
    pid_t guardian = fork();
    if (guardian == 0) {
        guard(family, launcher);
    }
    if (guardian < 0) {
        ls__error_errno("cannot start the ranks' guardian");
        munmap(family, sizeof *family);
        return NULL;
    }
    /* Out of reach of a SIGKILL to our process group, before any rank starts. */
    setpgid(guardian, guardian);
    family->guardian = guardian;
    family->birth = birth_of(guardian);
    return family;
}

void ls__family_add_rank(ls__family *family, pid_t pid) {
    family->ranks[atomic_load(&family->count)] = pid;
    atomic_fetch_add(&family->count, 1);
}

void ls__family_end(ls__family *family) {
    if (family == NULL) {
        return;
    }
    sweep(family);
    kill(family->guardian, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(family->guardian, NULL, 0));
    munmap(family, sizeof *family);
}
