#include "terminal.h"

#include <lockstep/launch.h>

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "safe_writer.h"

void print_error(const char *format, ...) {
    char message[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fputs(can_redraw_lines() ? "\r\033[Klockstep: " : "lockstep: ", stderr);
    safe_writer writer = {.stream = stderr};
    safe_write(&writer, message, strlen(message));
    safe_finish(&writer);
    fputc('\n', stderr);
}

bool can_redraw_lines(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && terminal != NULL && strcmp(terminal, "dumb") != 0;
}

int exit_status_of_error(void) {
    if (ls_ok()) {
        return EXIT_DONE;
    }
    if (!ls_launch_post_error()) {
        print_error("%s", ls_error_message());
    }
    return ls_error_code() == LS_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILED;
}
