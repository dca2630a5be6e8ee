/* Reading the size-prefixed option structs of the public API. */
#ifndef LS_BASE_OPTIONS_H
#define LS_BASE_OPTIONS_H

#include <lockstep/base.h>

/* Copies the caller's options, which may be NULL or an older and shorter struct, over `opts`,
 * which holds the defaults. Returns false if an error is pending or the size is impossible. */
bool ls__options_read(const char *op, void *opts, const void *given);

/* False, with an error that names the option, unless least <= value <= most. NaN never passes. */
bool ls__option_in_range(const char *op, const char *name, double value, double least, double most);

/* The same for least <= value < limit. */
bool ls__option_below(const char *op, const char *name, double value, double least, double limit);

#endif
