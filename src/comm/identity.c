#include "comm/identity.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/cgroup.h"
#include "base/hash.h"
#include "comm/execute.h"
#include "comm/recorder/neighbours.h"
#include "comm/watch/pace.h"

typedef struct identity {
    ls__page_head head;
    int page_fd;
    uint64_t kernel;
    uint64_t pid_space;
    uint64_t memory_domain;
    uint64_t key;
    cpu_set_t cores;
} identity;

static uint64_t kernel_id(void) {
    char text[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file != NULL) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    return ls__hash_text(text);
}

uint64_t ls__namespace_id(const char *kind) {
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/self/ns/%s", kind);
    return ls__mix(kernel_id(), stat(path, &file) == 0 ? file.st_ino : 0);
}

static void describe_self(identity *self, const ls__roster *roster) {
    self->head = ls__own_page_head();
    self->page_fd = ls__own_page_fd();
    self->kernel = kernel_id();
    self->pid_space = ls__namespace_id("pid");
    self->key = roster->key != 0 ? roster->key : ls__fresh_key();
    /* What it takes to meet on an abstract socket. Whether they really do is then put to the test.
     */
    if (roster->shares_memory) {
        uint64_t place = ls__mix(ls__namespace_id("net"), geteuid());
        self->memory_domain = ls__mix(place, ls__hash_text(self->head.host)) | 1;
    }
    sched_getaffinity(0, sizeof self->cores, &self->cores);
}

/* Ranks that are bound have one core each, and yet may not be short of cores. */
static void judge_crowding(const identity *all, const identity *self, int size) {
    cpu_set_t cores = self->cores;
    int ranks = 0;
    for (int rank = 0; rank < size; rank++) {
        if (all[rank].kernel == self->kernel) {
            CPU_OR(&cores, &cores, &all[rank].cores);
            ranks++;
        }
    }
    if (ranks > CPU_COUNT(&cores) || ranks > ls__cgroup_limits("").cores) {
        ls__pace_set_crowded();
    }
}

static void learn_members(ls__roster *roster, identity *all) {
    const identity *self = &all[roster->rank];
    for (int rank = 0; rank < roster->size; rank++) {
        ls__roster_entry *member = &roster->members[rank];
        member->pid = all[rank].head.pid;
        member->memory_domain = all[rank].memory_domain;
        member->is_near = all[rank].pid_space == self->pid_space;
        snprintf(member->host, sizeof member->host, "%.63s", all[rank].head.host);
        if (member->is_near) {
            ls__neighbour_meet(member->pid, all[rank].page_fd, all[rank].head.token);
        }
    }
    all[0].head.job[sizeof all[0].head.job - 1] = '\0';
    ls__page_name_job(roster, all[0].head.job);
    if (roster->key != all[0].key) {
        ls__page_mark_group(roster, LS__GROUP_LEFT);
        roster->key = all[0].key;
        ls__page_add_group(roster);
    }
    judge_crowding(all, self, roster->size);
}

/* The label makes ranks with different names or lists, refuse each other.
 */
static ls__comm_op joining_call(const ls__roster *roster) {
    ls__comm_op op = {.call.kind = LS__JOIN,
                      .weight = 1,
                      .timeout = roster->timeout,
                      .rank = roster->rank,
                      .ranks = roster->size};
    ls__rank_set ranks = ls__roster_job_ranks(roster);
    char label[256];
    snprintf(label, sizeof label, "%s, %s", roster->name, ls__ranks_phrase(&ranks).text);
    ls__call_set_label(&op.call, label);
    return op;
}

bool ls__group_introduce(ls_group *group) {
    ls__roster *roster = &group->roster;
    ls__comm_op op = joining_call(roster);
    identity *all = NULL;
    if (roster->members[0].pid == 0) {
        all = ls__alloc((size_t)roster->size, sizeof *all);
    }
    if (all != NULL) {
        describe_self(&all[roster->rank], roster);
        op.sends = ls__same_piece(&all[roster->rank], sizeof *all);
        op.receives = ls__cut_pieces(all, (size_t)roster->size * sizeof *all, sizeof *all);
    }
    ls__comm_op_seal(&op);
    ls__execute(group, &op, 0);
    if (all != NULL && ls_ok()) {
        learn_members(roster, all);
    }
    free(all);
    return ls_ok();
}
