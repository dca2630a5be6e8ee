#include "comm/buffers.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fork.h"
#include "base/host.h"
#include "comm/coalesce.h"
#include "comm/execute.h"
#include "comm/process.h"
#include "comm/work.h"

typedef struct allocation {
    ls__region region;
    unsigned char *own;       /* this rank's part */
    const ls__roster *roster; /* only compared, since the group may be gone */
    uint64_t key;
    int fork_depth;
    struct allocation *next;
} allocation;

static allocation *allocations; /* under the process's lock */

bool ls__region_find(const ls__roster *roster, ls__piece memory, ls__region *region) {
    bool is_found = false;
    ls__process_lock();
    for (const allocation *a = allocations; a != NULL && !is_found; a = a->next) {
        uintptr_t offset = (uintptr_t)memory.data - (uintptr_t)a->own;
        is_found = a->roster == roster && a->key == roster->key && a->region.place != 0 &&
                   memory.size <= a->region.part_size &&
                   offset <= (uintptr_t)(a->region.part_size - memory.size);
        if (is_found) {
            *region = a->region;
        }
    }
    ls__process_unlock();
    return is_found;
}

static void unmap(const allocation *a) {
    if (a->own == NULL) {
        return;
    }
    /* The file outlives the mapping, so its pages have to be given back by name. */
    if (a->region.place != 0) {
        madvise(a->own, (size_t)a->region.part_size, MADV_REMOVE);
    }
    munmap(a->region.base, (size_t)a->region.size);
}

static void map_private(allocation *a) {
    size_t size = (size_t)a->region.part_size;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        ls__error_errno("group_alloc: cannot map %s", ls__bytes_phrase((double)size).text);
        return;
    }
    madvise(memory, size, MADV_DONTFORK);
    a->region.size = a->region.part_size;
    a->region.base = memory;
    a->own = memory;
}

/* Reserving more than there is would not fail, but get some process killed. */
static void check_size(const ls_group *group, size_t size) {
    int sharers = group->link->table->share == NULL ? 1 : group->roster.size;
    double needed = (double)size * sharers;
    double available = ls__host_free_memory();
    if (needed > available || size > (size_t)LS__MAX_ELEMENTS) {
        ls_error_set(LS_ERR_MEMORY, "group_alloc: the ranks on this host need %s, but %s is free",
                     ls__bytes_phrase(needed).text, ls__bytes_phrase(available).text);
    }
}

/* The ranks agree on the size, each maps the region, and they agree that all have. All three happen
 * in one turn, so that the regions of two threads cannot come in different orders. */
static void allocate(ls__request *request, allocation *a, size_t size) {
    ls_group *group = request->group;
    ls__comm_op *op = &request->op;
    ls__comm_op_seal(op);
    ls__execute(group, op, 0);
    if (a == NULL || !ls_ok()) {
        return;
    }
    a->region.part_size = ls__round_up(ls__max((int64_t)size, 1), sysconf(_SC_PAGESIZE));
    a->region.size = a->region.part_size * op->ranks;
    if (group->link->table->share == NULL) {
        map_private(a);
    } else if (group->link->table->share(group->link, &a->region)) {
        a->own = a->region.base + op->rank * a->region.part_size;
    }
    ls__execute(group, op, 0);
}

void *ls_group_alloc(ls_group *group, size_t size) {
    ls__request request;
    if (!ls__request_begin(&request, group, LS__ALLOC, NULL, __builtin_return_address(0))) {
        return NULL;
    }
    request.op.call.count = (int64_t)size;
    if (ls__coalesce_is_open(group)) {
        request.must_block = true;
        ls__request_submit(&request);
        return NULL;
    }
    if (!ls__queue_take_turn(group->calls)) {
        return NULL;
    }
    check_size(group, size);
    allocation *a = ls__alloc(1, sizeof *a);
    if (a != NULL) {
        *a = (allocation){
            .roster = &group->roster, .key = group->roster.key, .fork_depth = ls__fork_depth()};
    }
    allocate(&request, a, size);
    ls__queue_end_turn(group->calls);
    if (a == NULL) {
        return NULL;
    }
    if (!ls_ok()) {
        unmap(a);
        free(a);
        return NULL;
    }
    ls__process_lock();
    a->next = allocations;
    allocations = a;
    ls__process_unlock();
    return a->own;
}

void ls_group_free(void *memory) {
    if (memory == NULL) {
        return;
    }
    ls__process_lock();
    allocation **link = &allocations;
    while (*link != NULL && ((*link)->own != memory || (*link)->fork_depth != ls__fork_depth())) {
        link = &(*link)->next;
    }
    allocation *found = *link;
    if (found != NULL) {
        *link = found->next;
    }
    ls__process_unlock();
    if (found != NULL) {
        unmap(found);
        free(found);
    } else if (ls__fork_depth() == 0) {
        ls_error_set(LS_ERR_ARGUMENT, "group_free: that memory is not from ls_group_alloc");
    }
}
