#include "base/options.h"

#include <math.h>
#include <string.h>

bool ls__options_read(const char *op, void *opts, const void *given) {
    if (given == NULL || !ls_ok()) {
        return ls_ok();
    }
    size_t known_size = *(const size_t *)opts;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t)) {
        ls_error_set(LS_ERR_ARGUMENT,
                     "%s: the options have no size; fill them with LS_OPTS or LS_DEFAULTS", op);
        return false;
    }
    if (given_size > known_size) {
        ls_error_set(LS_ERR_UNSUPPORTED,
                     "%s: the options take %zu bytes where Lockstep %s knows %zu; the program was "
                     "built for a newer release, or did not use LS_OPTS or LS_DEFAULTS",
                     op, given_size, LS_VERSION, known_size);
        return false;
    }
    memcpy((size_t *)opts + 1, (const size_t *)given + 1, given_size - sizeof(size_t));
    return true;
}

bool ls__option_in_range(const char *op, const char *name, double value, double least,
                         double most) {
    if (isfinite(value) && value >= least && value <= most) {
        return true;
    }
    if (isinf(most)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s must be a finite number of at least %.15g, not %.15g",
                     op, name, least, value);
    } else {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %s must be from %.15g to %.15g, not %.15g", op, name,
                     least, most, value);
    }
    return false;
}

bool ls__option_below(const char *op, const char *name, double value, double least, double limit) {
    if (value >= least && value < limit) {
        return true;
    }
    ls_error_set(LS_ERR_ARGUMENT, "%s: %s must be at least %.15g and below %.15g, not %.15g", op,
                 name, least, limit, value);
    return false;
}
