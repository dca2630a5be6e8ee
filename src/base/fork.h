#ifndef LS_BASE_FORK_H
#define LS_BASE_FORK_H

/* The number of forks between the process that loaded the library and this one. A child has none
 * of its parent's threads and shared segments, so whatever owns those compares this. */
int ls__fork_depth(void);

#endif
