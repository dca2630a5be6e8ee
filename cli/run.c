#include "commands.h"
#include "flags.h"
#include "job.h"
#include "terminal.h"

typedef struct settings {
    ls_launch_opts launch;
    int64_t ranks;
    int64_t threads;
    int64_t max_restarts;
    int64_t master_port;
    bool no_bind;
    bool tee;
} settings;

/* As parse_flags. */
static int read_settings(settings *s, int argc, char **argv, int *status) {
    ls_launch_opts *launch = &s->launch;
    const flag flags[] = {
        {"--ranks", "N", "how many copies to start", .integer = &s->ranks, .least = 1, .most = 256,
         .alias = "-n", .is_required = true},
        {"--threads", "N", "OMP_NUM_THREADS for each rank", .integer = &s->threads, .least = 1,
         .most = 1024, .default_help = "as set, or its share of the cores"},
        {"--no-bind", NULL, "let every rank run on any core", .on = &s->no_bind},
        {"--max-restarts", "K", "start all ranks afresh after a failure, up to K times",
         .integer = &s->max_restarts, .most = 1e6},
        {"--grace", "S", "seconds from a signal that is passed on to SIGKILL",
         .real = &launch->grace, .most = 1e6},
        {"--failure-grace", "S", "seconds from a rank's failure to SIGKILL for the others",
         .real = &launch->failure_grace, .most = 1e6},
        {"--log-dir", "DIR", "write each rank's output to files, in a new folder under DIR",
         .text = &launch->log_folder},
        {"--tee", NULL, "show the logged output too, with tags", .on = &s->tee},
        {"--show", "RANKS", "show only these ranks, as in 0,2-3 or 0,all:stderr",
         .text = &launch->show},
        {"--tag", NULL, "show whole lines, each after its rank", .on = &launch->tag},
        {"--master-port", "P", "MASTER_PORT, for PyTorch", .integer = &s->master_port, .least = 1,
         .most = 65535, .default_help = "a free one"},
    };
    const command_syntax syntax = {
        .name = "run",
        .usage = "-n N [FLAGS] PROGRAM [ARGS...]",
        .about =
            "Starts N ranks of a program on this host, with the variables that torchrun sets.\n"
            "If one fails or dies, the others are ended and the first cause is named.",
        .examples =
            "  lockstep run -n 2 build/examples/regression\n"
            "  lockstep run -n 4 --tag sh -c 'echo \"one of $WORLD_SIZE\"'\n"
            "  lockstep run -n 8 --max-restarts 3 --log-dir logs --show 0 python train.py\n",
        .flags = flags,
        .flag_count = sizeof flags / sizeof *flags,
        .takes_operands = true,
    };
    return parse_flags(&syntax, argc, argv, status);
}

int command_run(int argc, char **argv) {
    settings s = {.launch = LS_DEFAULTS(ls_launch_opts)};
    int status = EXIT_DONE;
    int program = read_settings(&s, argc, argv, &status);
    if (program == 0) {
        return status;
    }
    if (program == argc) {
        print_error("run needs a program; see `lockstep run --help`");
        return EXIT_USAGE;
    }
    if (s.launch.log_folder == NULL && s.tee) {
        print_error("--tee needs --log-dir DIR; for tags without logs, use --tag");
        return EXIT_USAGE;
    }
    if (s.launch.show == NULL && (s.tee || s.launch.tag)) {
        s.launch.show = "all";
    }
    s.launch.threads = (int)s.threads;
    s.launch.bind = !s.no_bind;
    s.launch.max_restarts = (int)s.max_restarts;
    s.launch.master_port = (int)s.master_port;
    return run_job((int)s.ranks, argv + program, s.launch);
}
