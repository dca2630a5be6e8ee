#include <lockstep/comm.h>

#include "commands.h"
#include "flags.h"
#include "terminal.h"

int command_trace(int argc, char **argv) {
    const char *timeline = "";
    const flag flags[] = {
        {"--out", "FILE", "where the timeline goes", .text = &timeline,
         .default_help = "timeline.json in DIR"},
    };
    const command_syntax syntax = {
        .name = "trace",
        .usage = "[DIR] [--out FILE]",
        .about =
            "Reads the dumps that a job left in DIR, says what went wrong, and writes a timeline\n"
            "for Perfetto. Without DIR, it takes the job that dumped last.",
        .examples = "  lockstep trace\n"
                    "  lockstep trace dumps --out hang.json\n",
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
        print_error("trace takes one folder, but \"%s\" follows it", argv[first + 1]);
        return EXIT_USAGE;
    }
    ls_job_trace(first < argc ? argv[first] : NULL, timeline, stdout);
    return exit_status_of_error();
}
