#include "base/env.h"

#include <stdlib.h>

const char *ls__env_text(const char *name, const char *fallback) {
    const char *text = getenv(name);
    return text == NULL || *text == '\0' ? fallback : text;
}

static double read_number(const char *name, double fallback, double least, double most,
                          bool whole) {
    const char *text = ls__env_text(name, NULL);
    if (text == NULL) {
        return fallback;
    }
    char *end = NULL;
    double value = whole ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (*end == '\0' && value >= least && value <= most) {
        return value;
    }
    ls_error_set(LS_ERR_ARGUMENT, "%s is \"%s\", but must be a %snumber from %.15g to %.15g", name,
                 text, whole ? "whole " : "", least, most);
    return fallback;
}

double ls__env_number(const char *name, double fallback, double least, double most) {
    return read_number(name, fallback, least, most, false);
}

int ls__env_integer(const char *name, int fallback, int least, int most) {
    return (int)read_number(name, fallback, least, most, true);
}
