/* What a group can be asked. */
#include "comm/group.h"

int ls_group_rank(const ls_group *group) {
    return group == NULL ? 0 : group->roster.rank;
}

int ls_group_size(const ls_group *group) {
    return group == NULL ? 1 : group->roster.size;
}

const char *ls_group_name(const ls_group *group) {
    return group == NULL ? "" : group->roster.name;
}

const char *ls_group_transport(const ls_group *group) {
    return group == NULL || group->link == NULL ? "" : group->link->name;
}

int ls_group_job_rank(const ls_group *group, int rank) {
    if (!ls__require("group_job_rank", "the group", group)) {
        return -1;
    }
    if (rank < 0 || rank >= group->roster.size) {
        ls_error_set(LS_ERR_ARGUMENT, "group_job_rank: group \"%s\" has no rank %d here",
                     group->roster.name, rank);
        return -1;
    }
    return ls__rank_in_job(&group->roster, rank);
}

int ls_group_rank_of(const ls_group *group, int job_rank) {
    if (!ls__require("group_rank_of", "the group", group)) {
        return -1;
    }
    for (int rank = 0; rank < group->roster.size; rank++) {
        if (ls__rank_in_job(&group->roster, rank) == job_rank) {
            return rank;
        }
    }
    ls_error_set(LS_ERR_ARGUMENT, "group_rank_of: rank %d of the job is not in group \"%s\"",
                 job_rank, group->roster.name);
    return -1;
}

int64_t ls_group_count(const ls_group *group, ls_counter counter) {
    if (group == NULL || group->link == NULL) {
        return 0;
    }
    switch (counter) {
    case LS_COUNT_COLLECTIVES:
        return (int64_t)group->collectives;
    case LS_COUNT_MESSAGES:
        return (int64_t)group->messages;
    case LS_COUNT_BYTES_RECEIVED:
        return group->link->bytes_received[LS__CALL_LANE] +
               group->link->bytes_received[LS__MAIL_LANE];
    default:
        return 0;
    }
}
