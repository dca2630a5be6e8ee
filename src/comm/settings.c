#include "comm/settings.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <strings.h>

#include "base/env.h"
#include "base/error.h"
#include "base/options.h"
#include "comm/process.h"

enum { FOLLOW_ENVIRONMENT = -1 };

static atomic_int chosen_level = FOLLOW_ENVIRONMENT;
static atomic_bool has_notes_on;
static ls_comm_hooks hooks; /* under the process's lock */

static ls_debug_level level_from_environment(void) {
    static const char *const names[] = {"off", "info", "detail"};
    bool has_own = ls__env_text("LOCKSTEP_DEBUG", NULL) != NULL;
    const char *variable = has_own ? "LOCKSTEP_DEBUG" : "TORCH_DISTRIBUTED_DEBUG";
    const char *text = ls__env_text(variable, "off");
    for (ls_debug_level level = LS_DEBUG_OFF; level <= LS_DEBUG_DETAIL; level++) {
        if (strcasecmp(text, names[level]) == 0) {
            return level;
        }
    }
    ls_error_set(LS_ERR_ARGUMENT, "%s is \"%s\", but must be off, info or detail", variable, text);
    return LS_DEBUG_OFF;
}

ls_debug_level ls_debug_get(void) {
    int level = atomic_load(&chosen_level);
    return level == FOLLOW_ENVIRONMENT ? level_from_environment() : (ls_debug_level)level;
}

ls_status ls_debug_set(ls_debug_level level) {
    if (ls_ok() &&
        ls__option_in_range("debug_set", "the level", level, LS_DEBUG_OFF, LS_DEBUG_DETAIL)) {
        atomic_store(&chosen_level, (int)level);
    }
    return ls_error_code();
}

ls_status ls_debug_reload(void) {
    level_from_environment();
    if (ls_ok()) {
        atomic_store(&chosen_level, FOLLOW_ENVIRONMENT);
    }
    return ls_error_code();
}

ls_status ls_comm_set_hooks(const ls_comm_hooks *given) {
    ls_comm_hooks wanted = LS_DEFAULTS(ls_comm_hooks);
    if (ls__options_read("comm_set_hooks", &wanted, given)) {
        ls__process_lock();
        hooks = wanted;
        ls__process_unlock();
    }
    return ls_error_code();
}

ls_comm_hooks ls__hooks(void) {
    ls__process_lock();
    ls_comm_hooks copy = hooks;
    ls__process_unlock();
    return copy;
}

void ls__notes_turn_on(void) {
    has_notes_on = true;
}

double ls__note_period(const ls__roster *roster) {
    if (roster->note_every >= 0) {
        return roster->note_every;
    }
    return has_notes_on || roster->debug >= LS_DEBUG_INFO || ls__hooks().on_note != NULL ? 10 : 0;
}

void ls__note(const char *format, ...) {
    char text[LS__MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    ls_comm_hooks current = ls__hooks();
    if (current.on_note != NULL) {
        current.on_note(text, current.user);
    } else {
        fprintf(stderr, "lockstep: note: %s\n", text);
    }
}
