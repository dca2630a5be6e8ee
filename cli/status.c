#include <lockstep/comm.h>

#include <limits.h>
#include <stdlib.h>

#include "commands.h"
#include "flags.h"
#include "terminal.h"

int command_status(int argc, char **argv) {
    const char *folder = NULL;
    const flag flags[] = {
        {"--dump", "DIR", "also write each rank's latest calls there, for `lockstep trace`",
         .text = &folder},
    };
    const command_syntax syntax = {
        .name = "status",
        .usage = "[PID] [--dump DIR]",
        .about =
            "Shows where each rank of a running job is, and who waits for whom. PID is a rank,\n"
            "or anything that started ranks. Without it, all your jobs on this host are shown.\n"
            "The job need not respond, and is not disturbed.",
        .examples = "  lockstep status\n"
                    "  lockstep status 4242 --dump dumps && lockstep trace dumps\n",
        .flags = flags,
        .flag_count = sizeof flags / sizeof *flags,
        .mixes_operands = true,
    };
    int status = EXIT_DONE;
    int first = parse_flags(&syntax, argc, argv, &status);
    if (first == 0) {
        return status;
    }
    if (argc - first > 1) {
        print_error("status takes one PID, but \"%s\" follows it", argv[first + 1]);
        return EXIT_USAGE;
    }
    long pid = 0;
    if (first < argc) {
        char *end = NULL;
        pid = strtol(argv[first], &end, 10);
        if (*end != '\0' || pid < 1 || pid > INT_MAX) {
            print_error("\"%s\" is not a process id; see `lockstep status --help`", argv[first]);
            return EXIT_USAGE;
        }
    }
    ls_job_status((int)pid, folder, stdout);
    fflush(stdout);
    return exit_status_of_error();
}
