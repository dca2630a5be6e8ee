#include "base/text.h"

#include <stdarg.h>
#include <string.h>

void ls__text_append(char *buffer, size_t capacity, const char *format, ...) {
    size_t used = strlen(buffer);
    va_list args;
    va_start(args, format);
    vsnprintf(buffer + used, capacity - used, format, args);
    va_end(args);
}

ls__phrase ls__bytes_phrase(double bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    while (bytes >= 1024 && unit + 1 < sizeof units / sizeof *units) {
        bytes /= 1024;
        unit++;
    }
    ls__phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "%.*f %s", unit == 0 ? 0 : 1, bytes, units[unit]);
    return phrase;
}

ls__phrase ls__signal_phrase(int signal_number) {
    ls__phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, "signal %d (%s)", signal_number,
             strsignal(signal_number));
    return phrase;
}
