#include "commands.h"
#include "flags.h"
#include "job.h"
#include "terminal.h"

int command_run(int argc, char **argv) {
    int64_t ranks = 0;
    const flag flags[] = {
        {"--ranks", "N", "how many copies to start", .integer = &ranks, .least = 1, .most = 256,
         .alias = "-n", .is_required = true},
    };
    const command_syntax syntax = {
        .name = "run",
        .usage = "-n N PROGRAM [ARGS...]",
        .about = "Starts N ranks of a program on this host, which ls_group_from_env joins into a\n"
                 "group. If one fails or dies, the others are ended and the first cause is named.",
        .examples = "  lockstep run -n 2 build/examples/regression\n"
                    "  lockstep run -n 4 sh -c 'echo \"rank $RANK of $WORLD_SIZE\"'\n",
        .flags = flags,
        .flag_count = sizeof flags / sizeof *flags,
        .takes_operands = true,
    };
    int status = EXIT_DONE;
    int program = parse_flags(&syntax, argc, argv, &status);
    if (program == 0) {
        return status;
    }
    if (program == argc) {
        print_error("run needs a program; see `lockstep run --help`");
        return EXIT_USAGE;
    }
    return run_job((int)ranks, argv + program);
}
