/* The first call of every group, in which its ranks make sure that all have come. */
#ifndef LS_COMM_IDENTITY_H
#define LS_COMM_IDENTITY_H

#include "comm/group.h"

/* If the roster has no process ids yet, the ranks also tell each other who and where they are, and
 * if it has no key, they take one from rank 0. */
bool ls__group_introduce(ls_group *group);

/* Equal for processes of one running kernel that share a kind of namespace, such as "net". */
uint64_t ls__namespace_id(const char *kind);

#endif
