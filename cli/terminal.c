#include "terminal.h"

#include <lockstep/launch.h>

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "safe_writer.h"

static void write_error_line(FILE *stream, const char *message) {
    fputs(can_redraw_lines() ? "\r\033[Klockstep: " : "lockstep: ", stream);
    safe_writer writer = {.stream = stream};
    safe_write(&writer, message, strlen(message));
    safe_finish(&writer);
    fputc('\n', stream);
}

void print_error(const char *format, ...) {
    char message[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    /* In one write, or the lines of ranks that fail together would mix letter by letter. */
    char *line = NULL;
    size_t size = 0;
    FILE *draft = open_memstream(&line, &size);
    write_error_line(draft != NULL ? draft : stderr, message);
    if (draft != NULL && fclose(draft) == 0) {
        fwrite(line, 1, size, stderr);
    }
    free(line);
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
