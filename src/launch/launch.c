/* Watching a job's ranks, ending them together, and naming the first cause of a failure. */
#include <lockstep/launch.h>

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/env.h"
#include "base/job.h"
#include "base/options.h"
#include "base/text.h"
#include "launch/spawn.h"

/* After a failure, ranks get a moment to notice it and say their piece, then SIGTERM, then SIGKILL.
 * In seconds. */
static const double notice_grace = 0.25;
static const double terminate_grace = 0.25;

/* In a program with threads, SIGCHLD may go to another one, so we also look this often. */
static const double patrol_seconds = 0.02;

typedef struct rank_process {
    pid_t pid;
    bool ended;
    int exit_status;
    int fatal_signal;
    bool ended_by_us;
} rank_process;

typedef struct job {
    ls__job_board *board;
    rank_process ranks[LS__MAX_LOCAL_RANKS];
    int started;
    int running;
    int first_failed; /* or -1 */
    int interruption; /* the signal that we received, or 0 */
    bool signalled;   /* whether we have begun to end the ranks */
    double interrupt_grace;
    double terminate_at;
    double kill_at;
} job;

static void signal_ranks(const job *watched, int signal_number) {
    for (int rank = 0; rank < watched->started; rank++) {
        kill(-watched->ranks[rank].pid, signal_number);
    }
}

static void end_ranks(job *watched, int signal_number) {
    watched->signalled = true;
    signal_ranks(watched, signal_number);
    signal_ranks(watched, SIGCONT);
}

/* An ended rank stays a zombie until the job is over, so its id cannot pass to a stranger whom we
 * would then signal. */
static void notice_exit(job *watched, int rank) {
    rank_process *process = &watched->ranks[rank];
    siginfo_t info = {0};
    if (process->ended ||
        waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        info.si_pid == 0) {
        return;
    }
    process->ended = true;
    process->ended_by_us = watched->signalled;
    process->exit_status = info.si_code == CLD_EXITED ? info.si_status : 0;
    process->fatal_signal = info.si_code == CLD_EXITED ? 0 : info.si_status;
    watched->running--;
    atomic_store(&watched->board->exited[rank], true);
    if (info.si_status != 0 && watched->first_failed < 0 && !watched->signalled) {
        watched->first_failed = rank;
        watched->terminate_at = ls__now() + notice_grace;
        watched->kill_at = watched->terminate_at + terminate_grace;
    }
}

static void handle_signal(job *watched, int signal_number) {
    if (signal_number == SIGTSTP) {
        /* The ranks have no terminal to stop them, so Ctrl-Z goes through us. */
        signal_ranks(watched, SIGSTOP);
        raise(SIGSTOP);
        signal_ranks(watched, SIGCONT);
    } else if (watched->interruption == 0) {
        watched->interruption = signal_number;
        watched->kill_at = ls__now() + watched->interrupt_grace;
        end_ranks(watched, signal_number);
    } else {
        watched->kill_at = 0;
    }
}

static void watch(job *watched, const sigset_t *signals) {
    while (watched->running > 0) {
        struct timespec span = ls__timespec(patrol_seconds);
        int received = sigtimedwait(signals, NULL, &span);
        if (received > 0 && received != SIGCHLD) {
            handle_signal(watched, received);
        }
        for (int rank = 0; rank < watched->started; rank++) {
            notice_exit(watched, rank);
        }
        if (ls__now() >= watched->kill_at) {
            end_ranks(watched, SIGKILL);
        } else if (ls__now() >= watched->terminate_at) {
            watched->terminate_at = INFINITY;
            end_ranks(watched, SIGTERM);
        }
    }
}

static bool was_killed(const rank_process *process) {
    return process->fatal_signal != 0 && !process->ended_by_us;
}

/* The rank that exits first is often a witness, so what the ranks posted outranks that order. */
static void report_failure(const job *watched) {
    const ls__job_board *board = watched->board;
    int rank = watched->first_failed;
    bool posted = atomic_load(&board->post_state) == LS__POST_DONE && board->culprit >= 0 &&
                  board->culprit < watched->started;
    if (posted && !was_killed(&watched->ranks[rank])) {
        rank = board->culprit;
    }
    const rank_process *process = &watched->ranks[rank];
    if (was_killed(process)) {
        ls_error_set(LS_ERR_PEER, "rank %d (pid %d) was killed by %s", rank, (int)process->pid,
                     ls__signal_phrase(process->fatal_signal).text);
    } else if (posted) {
        ls_error_set(board->cause.code, "%.*s", LS__MESSAGE_BYTES - 1, board->cause.message);
        if (board->cause.code == LS_ERR_PEER && process->exit_status > 1) {
            ls__error_locate("rank %d exited with status %d", rank, process->exit_status);
        }
    } else {
        ls_error_set(LS_ERR_PEER, "rank %d (pid %d) exited with status %d", rank, (int)process->pid,
                     process->exit_status);
    }
}

static void run_job(job *watched, const ls__spawn_plan *plan, const sigset_t *signals) {
    while (watched->started < plan->size) {
        pid_t pid = ls__spawn(plan, watched->started);
        if (pid < 0) {
            watched->kill_at = 0;
            break;
        }
        watched->ranks[watched->started++].pid = pid;
        watched->running++;
    }
    watch(watched, signals);
    /* Whatever the ranks started and left behind ends with the job. */
    signal_ranks(watched, SIGKILL);
    for (int rank = 0; rank < watched->started; rank++) {
        waitpid(watched->ranks[rank].pid, NULL, 0);
    }
    if (watched->first_failed >= 0) {
        report_failure(watched);
    } else if (watched->interruption != 0) {
        ls_error_set(LS_ERR_INTERRUPTED, "stopped by %s",
                     ls__signal_phrase(watched->interruption).text);
    }
}

/* A signal that we were told to ignore, as by nohup, stays ignored. */
static sigset_t signals_to_watch(void) {
    static const int wanted[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        struct sigaction action;
        if (sigaction(wanted[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) {
            sigaddset(&signals, wanted[i]);
        }
    }
    return signals;
}

ls_status ls_launch(int ranks, char *const argv[], const ls_launch_opts *given) {
    ls_launch_opts opts = LS_DEFAULTS(ls_launch_opts);
    if (!ls__options_read("launch", &opts, given) || !ls__require("launch", "argv", argv) ||
        !ls__require("launch", "argv[0]", argv[0]) ||
        !ls__option_in_range("launch", "grace", opts.grace, 0, 1e6) ||
        !ls__option_in_range("launch", "the number of ranks", ranks, 1, LS__MAX_LOCAL_RANKS)) {
        return ls_error_code();
    }
    ls__spawn_plan plan = {.argv = argv, .size = ranks};
    job watched = {.first_failed = -1,
                   .interrupt_grace = opts.grace,
                   .terminate_at = INFINITY,
                   .kill_at = INFINITY};
    watched.board = ls__job_board_create(&plan.board_fd);
    if (watched.board == NULL) {
        return ls_error_code();
    }
    plan.job_key = watched.board->key;

    /* Were SIGCHLD ignored, the kernel would throw the ranks' exit statuses away. */
    struct sigaction child_action;
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &child_action);
    sigset_t signals = signals_to_watch();
    pthread_sigmask(SIG_BLOCK, &signals, &plan.signal_mask);
    run_job(&watched, &plan, &signals);
    pthread_sigmask(SIG_SETMASK, &plan.signal_mask, NULL);
    sigaction(SIGCHLD, &child_action, NULL);

    ls__job_board_destroy(watched.board, plan.board_fd);
    if (opts.interruption != NULL) {
        *opts.interruption = watched.interruption;
    }
    return ls_error_code();
}

bool ls_launch_post_error(void) {
    if (ls_ok()) {
        return false;
    }
    int rank = (int)strtol(ls__env_text("RANK", "0"), NULL, 10);
    char message[LS__MESSAGE_BYTES];
    snprintf(message, sizeof message, "rank %d failed: %s", rank, ls_error_message());
    return ls__job_post_failure(rank, ls_error_code(), message);
}
