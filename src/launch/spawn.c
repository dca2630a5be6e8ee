#include "launch/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "launch/variables.h"

typedef struct newborn {
    const ls__attempt *attempt;
    int rank;
    char **variables;
    ls__route routes[LS__STREAMS];
} newborn;

static bool connect_streams(const newborn *child) {
    if (child->rank != 0) {
        int nothing = ls__above_standard_streams(open("/dev/null", O_RDONLY | O_CLOEXEC));
        if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0) {
            return false;
        }
    }
    for (int stream = 0; stream < LS__STREAMS; stream++) {
        int sink = child->routes[stream].sink;
        if (sink >= 0 && dup2(sink, STDOUT_FILENO + stream) < 0) {
            return false;
        }
    }
    return true;
}

/* Runs between fork and exec, where the parent's other threads may hold any lock, so it makes only
 * system calls. Returns only on failure. */
static void become_rank(const newborn *child, pid_t launcher) {
    const ls__job *job = child->attempt->job;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != launcher || setsid() < 0 ||
        fcntl(child->attempt->board_fd, F_SETFD, 0) != 0 || !connect_streams(child)) {
        return;
    }
    /* Where a sandbox refuses this, the rank is only slower. */
    if (job->cores.binds) {
        sched_setaffinity(0, sizeof(cpu_set_t), &job->cores.shares[child->rank]);
    }
    sigprocmask(SIG_SETMASK, &job->caller_mask, NULL);
    execvpe(job->argv[0], job->argv, child->variables);
}

/* The pipe closes unwritten when exec succeeds; otherwise it carries errno. */
static pid_t fork_and_exec(const newborn *child) {
    int channel[2];
    if (pipe2(channel, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t launcher = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        int to_launcher = ls__above_standard_streams(channel[1]);
        become_rank(child, launcher);
        int cause = errno;
        _exit(write(to_launcher, &cause, sizeof cause) < 0 ? 126 : 127);
    }
    int cause = errno;
    close(channel[1]);
    if (pid > 0 && TEMP_FAILURE_RETRY(read(channel[0], &cause, sizeof cause)) > 0) {
        waitpid(pid, NULL, 0);
        pid = -1;
    }
    close(channel[0]);
    errno = cause;
    return pid;
}

static void note_console(const newborn *child) {
    ls__job_report *report = &child->attempt->board->reports[child->rank];
    int sink = child->routes[LS__STDERR].sink;
    struct stat file;
    if (child->attempt->job->output.is_shown[child->rank][LS__STDERR] &&
        fstat(sink >= 0 ? sink : STDERR_FILENO, &file) == 0) {
        report->has_console = true;
        report->device = file.st_dev;
        report->inode = file.st_ino;
    }
}

pid_t ls__spawn(const ls__attempt *attempt, int rank, int sources[LS__STREAMS]) {
    newborn child = {.attempt = attempt, .rank = rank};
    if (ls__output_open(&attempt->job->output, attempt->number, rank, child.routes)) {
        child.variables = ls__variables_make(attempt, rank);
    }
    pid_t pid = -1;
    if (child.variables != NULL) {
        note_console(&child);
        pid = fork_and_exec(&child);
        if (pid < 0) {
            ls__error_errno("cannot run %s", attempt->job->argv[0]);
        }
        ls__variables_free(child.variables);
    }
    for (int stream = 0; stream < LS__STREAMS; stream++) {
        sources[stream] = child.routes[stream].source;
        if (child.routes[stream].sink >= 0) {
            close(child.routes[stream].sink);
        }
    }
    return pid;
}
