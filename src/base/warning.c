#include "base/warning.h"

#include <stdarg.h>
#include <string.h>

static _Thread_local ls__warnings kept;

void ls_warn(const char *format, ...) {
    if (kept.count == LS__MAX_WARNINGS) {
        return;
    }
    char *message = kept.messages[kept.count];
    va_list args;
    va_start(args, format);
    vsnprintf(message, LS__WARNING_BYTES, format, args);
    va_end(args);
    for (int i = 0; i < kept.count; i++) {
        if (strcmp(kept.messages[i], message) == 0) {
            return;
        }
    }
    kept.count++;
}

const char *ls_warning(int index) {
    return index >= 0 && index < kept.count ? kept.messages[index] : NULL;
}

void ls_warnings_clear(void) {
    kept.count = 0;
}

void ls__warnings_take(ls__warnings *taken) {
    *taken = kept;
    ls_warnings_clear();
}

void ls__warnings_replay(const ls__warnings *warnings) {
    for (int i = 0; i < warnings->count; i++) {
        ls_warn("%s", warnings->messages[i]);
    }
}
