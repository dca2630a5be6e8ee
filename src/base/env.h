/* Environment variables. One that is set to "" counts as unset. */
#ifndef LS_BASE_ENV_H
#define LS_BASE_ENV_H

#include <lockstep/base.h>

const char *ls__env_text(const char *name, const char *fallback);

/* These return `fallback` if the variable is unset, and also, with an error, if it is not a number
 * from `least` to `most`. */
double ls__env_number(const char *name, double fallback, double least, double most);
int ls__env_integer(const char *name, int fallback, int least, int most);

#endif
