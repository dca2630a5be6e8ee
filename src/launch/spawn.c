#include "launch/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/job.h"

enum { JOB_VARIABLES = 6, VARIABLE_BYTES = 96 };

static bool same_name(const char *assignment, const char *other) {
    return strncmp(assignment, other, strcspn(assignment, "=") + 1) == 0;
}

/* Our own environment with the job's variables, which are written to `job`, put over it. */
static char **make_environment(const ls__spawn_plan *plan, int rank,
                               char job[JOB_VARIABLES][VARIABLE_BYTES]) {
    snprintf(job[0], VARIABLE_BYTES, "RANK=%d", rank);
    snprintf(job[1], VARIABLE_BYTES, "LOCAL_RANK=%d", rank);
    snprintf(job[2], VARIABLE_BYTES, "WORLD_SIZE=%d", plan->size);
    snprintf(job[3], VARIABLE_BYTES, "LOCAL_WORLD_SIZE=%d", plan->size);
    snprintf(job[4], VARIABLE_BYTES, LS__JOB_KEY_VARIABLE "=%s", plan->job_key);
    snprintf(job[5], VARIABLE_BYTES, LS__JOB_BOARD_VARIABLE "=%d", plan->board_fd);

    size_t inherited = 0;
    while (environ != NULL && environ[inherited] != NULL) {
        inherited++;
    }
    char **environment = ls__alloc(JOB_VARIABLES + inherited + 1, sizeof(char *));
    if (environment == NULL) {
        return NULL;
    }
    size_t count = 0;
    for (int v = 0; v < JOB_VARIABLES; v++) {
        environment[count++] = job[v];
    }
    for (size_t i = 0; i < inherited; i++) {
        bool replaced = false;
        for (int v = 0; v < JOB_VARIABLES; v++) {
            replaced = replaced || same_name(job[v], environ[i]);
        }
        if (!replaced) {
            environment[count++] = environ[i];
        }
    }
    return environment;
}

/* Runs between fork and exec, where the parent's other threads may hold any lock, so it makes only
 * system calls. Returns only on failure. */
static void become_rank(const ls__spawn_plan *plan, int rank, char **environment, pid_t launcher) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != launcher || setsid() < 0 ||
        fcntl(plan->board_fd, F_SETFD, 0) != 0) {
        return;
    }
    if (rank != 0) {
        int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
        if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0) {
            return;
        }
    }
    sigprocmask(SIG_SETMASK, &plan->signal_mask, NULL);
    execvpe(plan->argv[0], plan->argv, environment);
}

/* The pipe closes unwritten when exec succeeds; otherwise it carries errno. */
static pid_t fork_and_exec(const ls__spawn_plan *plan, int rank, char **environment) {
    int channel[2];
    if (pipe2(channel, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t launcher = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become_rank(plan, rank, environment, launcher);
        int cause = errno;
        _exit(write(channel[1], &cause, sizeof cause) < 0 ? 126 : 127);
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

pid_t ls__spawn(const ls__spawn_plan *plan, int rank) {
    char job[JOB_VARIABLES][VARIABLE_BYTES];
    char **environment = make_environment(plan, rank, job);
    if (environment == NULL) {
        return -1;
    }
    pid_t pid = fork_and_exec(plan, rank, environment);
    if (pid < 0) {
        ls__error_errno("cannot run %s", plan->argv[0]);
    }
    free(environment);
    return pid;
}
