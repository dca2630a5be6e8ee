#include "comm/group.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/fork.h"

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static ls_group *registry;

static void lock_registry(void) {
    pthread_mutex_lock(&registry_lock);
}

static void unlock_registry(void) {
    pthread_mutex_unlock(&registry_lock);
}

/* Or a child could inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void hold_registry_across_forks(void) {
    pthread_atfork(lock_registry, unlock_registry, unlock_registry);
}

ls_group *ls__group_new(const ls__membership *membership, ls__transport *transport) {
    if (transport == NULL) {
        return NULL;
    }
    ls_group *group = ls__alloc(1, sizeof *group);
    if (group == NULL) {
        transport->table->abort(transport, ls_error_message());
        transport->table->destroy(transport);
        return NULL;
    }
    group->membership = *membership;
    group->transport = transport;
    group->fork_depth = ls__fork_depth();
    lock_registry();
    group->next = registry;
    registry = group;
    unlock_registry();
    return group;
}

bool ls__group_is_inherited(const ls_group *group) {
    return group->fork_depth != ls__fork_depth();
}

int ls_group_rank(const ls_group *group) {
    return group == NULL ? 0 : group->membership.rank;
}

int ls_group_size(const ls_group *group) {
    return group == NULL ? 1 : group->membership.size;
}

void ls_group_abort(ls_group *group, const char *reason) {
    if (group != NULL && !ls__group_is_inherited(group)) {
        group->transport->table->abort(group->transport, reason == NULL ? "aborted" : reason);
    }
}

void ls__groups_tell_failure(void) {
    if (ls_ok()) {
        return;
    }
    lock_registry();
    for (ls_group *group = registry; group != NULL; group = group->next) {
        ls_group_abort(group, ls_error_message());
    }
    unlock_registry();
}

/* A rank that returns from main without destroying its groups has left; it has not died. */
__attribute__((destructor)) static void leave_groups_at_exit(void) {
    ls__groups_tell_failure();
    lock_registry();
    for (ls_group *group = registry; group != NULL; group = group->next) {
        if (!ls__group_is_inherited(group)) {
            group->transport->table->leave(group->transport);
        }
    }
    unlock_registry();
}

static void unregister(const ls_group *group) {
    lock_registry();
    ls_group **link = &registry;
    while (*link != group) {
        link = &(*link)->next;
    }
    *link = group->next;
    unlock_registry();
}

void ls_group_destroy(ls_group *group) {
    /* A child has neither the segment nor the thread, so it has nothing of them to release. */
    if (group == NULL || ls__group_is_inherited(group)) {
        return;
    }
    if (!ls_ok()) {
        ls_group_abort(group, ls_error_message());
    }
    ls__queue_destroy(group->queue);
    unregister(group);
    group->transport->table->leave(group->transport);
    group->transport->table->destroy(group->transport);
    free(group);
}
