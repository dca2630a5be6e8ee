#include "job.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "commands.h"
#include "terminal.h"

/* A console that nobody reads must not hold up a restart, nor the end of an interrupted job. */
static bool console_is_ready(void) {
    struct pollfd console = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&console, 1, 1000) == 1 && console.revents == POLLOUT;
}

static void print_notice(const char *text, void *user) {
    (void)user;
    if (console_is_ready()) {
        print_error("%s", text);
    }
}

int run_job_with(int ranks, char *const *argv, ls_launch_opts opts) {
    int interruption = 0;
    opts.interruption = &interruption;
    opts.on_notice = print_notice;
    ls_launch(ranks, argv, &opts);
    if (interruption == 0) {
        return exit_status_of_error();
    }
    print_notice(ls_error_message(), NULL);
    raise(interruption);
    return EXIT_FAILED;
}

int run_job(int ranks, char *const *argv) {
    return run_job_with(ranks, argv, (ls_launch_opts)LS_DEFAULTS(ls_launch_opts));
}
