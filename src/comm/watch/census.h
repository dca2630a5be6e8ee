/* Whether a thread of this process could still start a call. */
#ifndef LS_COMM_WATCH_CENSUS_H
#define LS_COMM_WATCH_CENSUS_H

#include <stdint.h>

/* Returns 0 if a thread other than the sleepers may go on by itself, or if /proc does not say.
 * Otherwise each of them is blocked on a futex of this process, with no timeout, as in an idle pool
 * or a join, and the result is a signature that stays the same for as long as none of them wakes.
 */
uint64_t ls__census(const int *sleepers, int count);

#endif
