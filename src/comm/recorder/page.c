#include "comm/recorder/page.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/env.h"
#include "base/job.h"
#include "comm/process.h"

static _Atomic(ls__page *) own_page;
static atomic_int own_fd = -1;
static uint64_t groups_added; /* under the process's lock */

static void forget_page(void) {
    own_page = NULL;
    own_fd = -1;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_page);
}

ls__page *ls__own_page(void) {
    return own_page;
}

int ls__own_page_fd(void) {
    return own_fd;
}

static void set_job(ls__page_head *head, const ls__roster *roster, const char *job) {
    head->job_rank = ls__rank_in_job(roster, roster->rank);
    snprintf(head->job, sizeof head->job, "%s", job);
    for (char *c = head->job; *c != '\0'; c++) {
        *c = isalnum((unsigned char)*c) ? *c : '-';
    }
}

static void write_head(ls__page_head *head, const ls__roster *roster, int capacity) {
    *head = (ls__page_head){LS_VERSION, sizeof(ls__page), capacity, .pid = getpid()};
    head->origin = ls__tick_origin_now();
    head->token = ls__fresh_key();
    char host[sizeof head->host] = "";
    gethostname(host, sizeof host - 1);
    snprintf(head->host, sizeof head->host, "%s", ls__env_text("LOCKSTEP_HOST", host));
    char made_up[32];
    snprintf(made_up, sizeof made_up, "%d-%08" PRIx32, head->pid, (uint32_t)head->token);
    set_job(head, roster, ls__env_text(LS__JOB_KEY_VARIABLE, made_up));
}

static ls__page *map_page(int fd, size_t size) {
    if (fd < 0) {
        ls__error_errno("cannot create the flight recorder");
        return NULL;
    }
    if (!ls__descriptor_reserve(fd, 0, (long long)size, "the flight recorder")) {
        return NULL;
    }
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (page == MAP_FAILED) {
        ls__error_errno("cannot map the flight recorder");
        return NULL;
    }
    madvise(page, size, MADV_DONTFORK);
    return page;
}

/* A shorter ring is better than no job. */
static int fit_file_size_limit(int capacity) {
    struct rlimit limit = {RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    while (capacity > 16 &&
           sizeof(ls__page) + (size_t)capacity * sizeof(ls__flight_record) > limit.rlim_cur) {
        capacity /= 2;
    }
    return capacity;
}

bool ls__page_open(const ls__roster *roster) {
    int capacity = ls__env_integer("LOCKSTEP_RECORDS", 2000, 16, 1000000);
    if (own_page != NULL || !ls_ok()) {
        return ls_ok();
    }
    capacity = fit_file_size_limit(capacity);
    size_t size = sizeof(ls__page) + (size_t)capacity * sizeof(ls__flight_record);
    int fd = ls__descriptor_keep_private(memfd_create(LS__PAGE_NAME, MFD_CLOEXEC));
    ls__page *page = map_page(fd, size);
    ls__process_lock();
    bool is_first = page != NULL && own_page == NULL;
    if (is_first) {
        write_head(&page->head, roster, capacity);
        own_fd = fd;
        own_page = page;
    }
    ls__process_unlock();
    if (!is_first && page != NULL) {
        munmap(page, size);
    }
    if (!is_first) {
        ls__descriptor_close(fd);
    }
    return ls_ok();
}

void ls__page_name_job(const ls__roster *roster, const char *job) {
    ls__page_head *head = &ls__own_page()->head;
    ls__process_lock();
    if (roster->size > head->job_size) {
        head->job_size = roster->size;
        set_job(head, roster, job);
    }
    ls__process_unlock();
}

ls__page_head ls__own_page_head(void) {
    ls__process_lock();
    ls__page_head head = ls__own_page()->head;
    ls__process_unlock();
    return head;
}

/* It takes the place of the oldest group that is gone. If all are in use, it is not listed. */
void ls__page_add_group(const ls__roster *roster) {
    ls__page_group *groups = ls__own_page()->groups;
    ls__page_group *oldest = NULL;
    ls__process_lock();
    for (int i = 0; i < LS__MOST_PAGE_GROUPS; i++) {
        if (!groups[i].is_in_use && (oldest == NULL || groups[i].age < oldest->age)) {
            oldest = &groups[i];
        }
    }
    if (oldest != NULL) {
        *oldest = (ls__page_group){roster->key, ++groups_added, LS__GROUP_OPEN, .is_in_use = true,
                                   .job_ranks = ls__roster_job_ranks(roster)};
        memcpy(oldest->name, roster->name, sizeof oldest->name);
    }
    ls__process_unlock();
}

void ls__page_mark_group(const ls__roster *roster, ls__standing standing) {
    ls__page_group *groups = ls__own_page()->groups;
    ls__process_lock();
    for (int i = 0; i < LS__MOST_PAGE_GROUPS; i++) {
        if (groups[i].is_in_use && groups[i].key == roster->key) {
            groups[i].is_in_use = standing != LS__GROUP_LEFT;
            groups[i].standing = groups[i].standing == LS__GROUP_OPEN ? standing : LS__GROUP_FAILED;
            break;
        }
    }
    ls__process_unlock();
}

bool ls__page_note_error(const ls__error *error, bool is_mismatch) {
    ls__error *kept = is_mismatch ? &ls__own_page()->mismatch : &ls__own_page()->failure;
    ls__process_lock();
    bool is_first = kept->code == LS_OK;
    if (is_first) {
        snprintf(kept->message, sizeof kept->message, "%s", error->message);
        kept->code = error->code;
    }
    ls__process_unlock();
    return is_first;
}

/* The time goes last, since readers take it as the sign that the rest is there. */
void ls__page_post_verdict(const ls__verdict *verdict) {
    ls__verdict *posted = &ls__own_page()->verdict;
    ls__process_lock();
    *posted = *verdict;
    ls__process_unlock();
    double now = ls__now();
    ls__process_lock();
    posted->time = now;
    ls__process_unlock();
}

void ls__page_convert_times(ls__page *copy) {
    ls__tick_scale scale = ls__tick_scale_now(&copy->head.origin);
    for (int64_t i = 0; i < copy->head.capacity; i++) {
        ls__flight_record *record = &copy->records[i];
        record->created = ls__ticks_to_wall_clock(&scale, record->created);
        record->started = ls__ticks_to_wall_clock(&scale, record->started);
        record->ended = ls__ticks_to_wall_clock(&scale, record->ended);
    }
}

static int64_t now_in_ticks(void) {
    return ls__ticks(&ls__own_page()->head.origin);
}

static ls__flight_record *slot_of(uint64_t id) {
    ls__page *page = ls__own_page();
    return &page->records[id % (uint64_t)page->head.capacity];
}

uint64_t ls__recorder_add(const ls__roster *roster, const ls__call *call, double timeout,
                          ls__record_state state) {
    uint64_t id = atomic_fetch_add(&ls__own_page()->recorded, 1) + 1;
    ls__flight_record *record = slot_of(id);
    atomic_exchange(&record->id, 0);
    /* The next record has long left the cache. */
    __builtin_prefetch(record + 1, 1);
    record->created = now_in_ticks();
    record->timeout = (float)timeout;
    record->group = roster->key;
    record->call = *call;
    atomic_store_explicit(&record->started, state == LS__STARTED ? record->created : 0,
                          memory_order_relaxed);
    atomic_store_explicit(&record->ended, 0, memory_order_relaxed);
    atomic_store_explicit(&record->sequence, call->sequence, memory_order_relaxed);
    atomic_store_explicit(&record->state, (int)state, memory_order_relaxed);
    atomic_store_explicit(&record->id, id, memory_order_release);
    return id;
}

void ls__recorder_start(uint64_t id, uint64_t sequence) {
    ls__flight_record *record = slot_of(id);
    if (atomic_load(&record->id) == id) {
        atomic_store_explicit(&record->sequence, sequence, memory_order_relaxed);
        atomic_store_explicit(&record->started, now_in_ticks(), memory_order_relaxed);
        atomic_store_explicit(&record->state, LS__STARTED, memory_order_release);
    }
}

void ls__recorder_end(uint64_t id, ls__record_state state) {
    ls__flight_record *record = slot_of(id);
    if (atomic_load(&record->id) == id) {
        atomic_store_explicit(&record->ended, now_in_ticks(), memory_order_relaxed);
        atomic_store_explicit(&record->state, (int)state, memory_order_release);
    }
}
