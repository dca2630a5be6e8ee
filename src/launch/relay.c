#include "launch/relay.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"

/* A longer line is shown in pieces of this size. */
enum { LONGEST_LINE = 64 * 1024, TAG_BYTES = 16 };

/* A file does not say when it grows, so the relay looks this often. */
enum { PATROL_MILLISECONDS = 20 };

/* In memory that both processes share. */
struct ls__relay {
    pid_t pid;
    bool has_logs; /* the sources are files, not pipes */
    atomic_bool is_last_call;
    atomic_bool is_done;
    _Atomic double active_at; /* when the console last took something, or the last call came */
    atomic_int write_errno;
};

typedef struct source {
    int fd; /* -1 once it has ended */
    int console;
    char tag[TAG_BYTES];
    bool follows_return; /* the last line ended with \r, so a \n now ends no other */
    size_t held;
    char line[LONGEST_LINE + 1];
} source;

/* All that the relay needs is allocated before the fork, since the launcher may have threads. */
typedef struct copier {
    ls__relay *shared;
    source *sources;
    int count;
    bool is_closed[STDERR_FILENO + 1];
    size_t batched;
    char batch[TAG_BYTES + LONGEST_LINE + 1];
} copier;

/* In pieces that a pipe takes at once, so that a reader's progress shows, and so that no other
 * writer comes between the lines of a piece. */
static void flush(copier *self, int console) {
    for (size_t done = 0; done < self->batched && !self->is_closed[console];) {
        size_t left = self->batched - done;
        ssize_t count = write(console, self->batch + done, left < PIPE_BUF ? left : PIPE_BUF);
        if (count >= 0) {
            done += (size_t)count;
            atomic_store(&self->shared->active_at, ls__now());
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = console, .events = POLLOUT}, 1, PATROL_MILLISECONDS);
        } else if (errno != EINTR) {
            /* A reader that has left, as `head` does, has lost nothing that it wanted. */
            if (errno != EPIPE) {
                atomic_store(&self->shared->write_errno, errno);
            }
            self->is_closed[console] = true;
        }
    }
    self->batched = 0;
}

static void show_line(copier *self, const source *from, const char *line, size_t length) {
    size_t tag_length = strlen(from->tag);
    if (self->batched + tag_length + length + 1 > PIPE_BUF) {
        flush(self, from->console);
    }
    char *end = mempcpy(self->batch + self->batched, from->tag, tag_length);
    end = mempcpy(end, line, length);
    *end = '\n';
    self->batched += tag_length + length + 1;
}

/* A carriage return ends a line too: a progress bar would write over its tag, and never end. */
static void show_whole_lines(copier *self, source *from, size_t unseen) {
    size_t start = 0;
    for (size_t at = unseen; at < from->held; at++) {
        bool is_return = from->line[at] == '\r';
        if (!is_return && from->line[at] != '\n') {
            continue;
        }
        if (at > start || !(is_return || from->follows_return)) {
            show_line(self, from, from->line + start, at - start);
        }
        from->follows_return = is_return;
        start = at + 1;
    }
    if (from->held - start > LONGEST_LINE) {
        show_line(self, from, from->line, LONGEST_LINE);
        start = LONGEST_LINE;
    }
    from->held -= start;
    memmove(from->line, from->line + start, from->held);
    flush(self, from->console);
}

static void end_source(copier *self, source *from) {
    if (from->held > 0) {
        show_line(self, from, from->line, from->held);
        flush(self, from->console);
    }
    close(from->fd);
    from->fd = -1;
}

/* A script's `echo >/dev/stderr` opens the log anew, and empties it. */
static bool rewind_if_emptied(int fd) {
    struct stat file;
    return fstat(fd, &file) == 0 && file.st_size < lseek(fd, 0, SEEK_CUR) &&
           lseek(fd, 0, SEEK_SET) == 0;
}

/* Returns whether there may be more to read at once. A pipe to a closed console is closed too, so
 * the rank learns of it as it would with no relay. */
static bool copy_some(copier *self, source *from, bool is_last_call) {
    if (self->is_closed[from->console]) {
        end_source(self, from);
        return false;
    }
    size_t unseen = from->held;
    ssize_t count = read(from->fd, from->line + unseen, sizeof from->line - unseen);
    if (count > 0) {
        from->held += (size_t)count;
        show_whole_lines(self, from, unseen);
        return true;
    }
    if (self->shared->has_logs && rewind_if_emptied(from->fd)) {
        return true;
    }
    if (is_last_call || (count == 0 && !self->shared->has_logs)) {
        end_source(self, from);
    }
    return false;
}

static void await_output(const copier *self) {
    struct pollfd pipes[LS__MAX_LOCAL_RANKS * LS__STREAMS];
    int count = self->shared->has_logs ? 0 : self->count;
    for (int i = 0; i < count; i++) {
        pipes[i] = (struct pollfd){.fd = self->sources[i].fd, .events = POLLIN};
    }
    poll(pipes, (nfds_t)count, PATROL_MILLISECONDS);
}

static void copy_all(copier *self) {
    for (bool is_open = true; is_open;) {
        bool is_last_call = atomic_load(&self->shared->is_last_call);
        bool is_busy = false;
        is_open = false;
        for (int i = 0; i < self->count; i++) {
            source *from = &self->sources[i];
            is_busy |= from->fd >= 0 && copy_some(self, from, is_last_call);
            is_open |= from->fd >= 0;
        }
        if (is_open && !is_busy) {
            await_output(self);
        }
    }
}

/* Ctrl-C reaches the relay too, which must stay to show the ranks' last words. */
_Noreturn static void be_relay(copier *self, pid_t launcher) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "rank-output");
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == launcher) {
        copy_all(self);
        atomic_store(&self->shared->is_done, true);
    }
    _exit(0);
}

static ls__relay *fork_relay(copier *self) {
    ls__relay *relay =
        mmap(NULL, sizeof *relay, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (relay == MAP_FAILED) {
        ls__error_errno("cannot start to show the ranks' output");
        return NULL;
    }
    struct stat file;
    relay->has_logs = fstat(self->sources[0].fd, &file) == 0 && S_ISREG(file.st_mode);
    self->shared = relay;
    pid_t launcher = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        be_relay(self, launcher);
    }
    if (pid < 0) {
        ls__error_errno("cannot start to show the ranks' output");
        munmap(relay, sizeof *relay);
        return NULL;
    }
    relay->pid = pid;
    return relay;
}

ls__relay *ls__relay_start(const int *sources, int ranks) {
    int total = ranks * LS__STREAMS;
    copier *self = ls__alloc(1, sizeof *self);
    source *open_sources = ls__alloc((size_t)total, sizeof *open_sources);
    ls__relay *relay = NULL;
    if (self != NULL && open_sources != NULL) {
        self->sources = open_sources;
        for (int i = 0; i < total; i++) {
            if (sources[i] >= 0) {
                source *from = &open_sources[self->count++];
                from->fd = sources[i];
                from->console = STDOUT_FILENO + i % LS__STREAMS;
                snprintf(from->tag, sizeof from->tag, "[rank %d] ", i / LS__STREAMS);
            }
        }
        relay = self->count > 0 ? fork_relay(self) : NULL;
    }
    for (int i = 0; i < total; i++) {
        if (sources[i] >= 0) {
            close(sources[i]);
        }
    }
    free(open_sources);
    free(self);
    return relay;
}

bool ls__relay_is_draining(ls__relay *relay, double patience) {
    if (!atomic_exchange(&relay->is_last_call, true)) {
        atomic_store(&relay->active_at, ls__now());
    }
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)relay->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid == 0 && ls__now() - atomic_load(&relay->active_at) < patience;
}

void ls__relay_end(ls__relay *relay) {
    if (relay == NULL) {
        return;
    }
    kill(relay->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(relay->pid, NULL, 0));
    errno = atomic_load(&relay->write_errno);
    if (!relay->has_logs && errno != 0) {
        ls__error_errno("cannot show the ranks' output");
    } else if (!relay->has_logs && !atomic_load(&relay->is_done)) {
        ls_error_set(LS_ERR_TIMEOUT,
                     "the ranks' last lines are lost, since the console stopped taking them");
    }
    munmap(relay, sizeof *relay);
}
