#include "comm/recorder/reader.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_at(int fd, void *to, size_t size, size_t offset) {
    return pread(fd, to, size, (off_t)offset) == (ssize_t)size;
}

static void terminate(char *text, size_t capacity) {
    text[capacity - 1] = '\0';
}

int ls__page_open_foreign(int pid, int number) {
    static const char wanted[] = "/memfd:" LS__PAGE_NAME;
    char path[64];
    char target[sizeof wanted] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, number);
    if (readlink(path, target, sizeof target - 1) < 0 || strcmp(target, wanted) != 0) {
        return -1;
    }
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

static bool check_head(ls__page_head *head) {
    terminate(head->job, sizeof head->job);
    terminate(head->host, sizeof head->host);
    return strncmp(head->version, LS_VERSION, sizeof head->version) == 0 &&
           head->layout == sizeof(ls__page) && head->capacity > 0 && head->capacity < 1 << 24 &&
           head->job_rank >= 0 && head->job_rank < LS_MAX_RANKS;
}

bool ls__page_read_head(int fd, ls__page_head *head) {
    return read_at(fd, head, sizeof *head, 0) && check_head(head);
}

static bool try_to_read_stall(int fd, ls__stall *stall) {
    const size_t start = offsetof(ls__page, stall);
    const size_t waits = offsetof(ls__stall, waits);
    uint64_t before = 1;
    uint64_t after = 1;
    return read_at(fd, &before, sizeof before, start) && before % 2 == 0 &&
           read_at(fd, stall, waits, start) && (unsigned)stall->extent <= LS__MOST_WAITS &&
           read_at(fd, stall->waits, (size_t)stall->extent * sizeof *stall->waits, start + waits) &&
           read_at(fd, &after, sizeof after, start) && after == before;
}

bool ls__page_read_stall(int fd, ls__stall *stall) {
    for (int attempt = 0; attempt < 4; attempt++) {
        if (try_to_read_stall(fd, stall)) {
            for (int slot = 0; slot < stall->extent; slot++) {
                terminate(stall->waits[slot].group, sizeof stall->waits[slot].group);
                ls__call_sanitize(&stall->waits[slot].call);
            }
            return true;
        }
        sched_yield();
    }
    memset(stall, 0, offsetof(ls__stall, waits));
    return false;
}

ls__page *ls__page_read(int fd) {
    ls__page_head head;
    if (!ls__page_read_head(fd, &head)) {
        return NULL;
    }
    size_t size = sizeof(ls__page) + (size_t)head.capacity * sizeof(ls__flight_record);
    ls__page *page = malloc(size);
    if (page == NULL || !read_at(fd, page, size, 0)) {
        free(page);
        return NULL;
    }
    page->head = head;
    ls__page_convert_times(page);
    ls__page_read_stall(fd, &page->stall);
    terminate(page->mismatch.message, sizeof page->mismatch.message);
    terminate(page->failure.message, sizeof page->failure.message);
    for (int i = 0; i < LS__MOST_PAGE_GROUPS; i++) {
        terminate(page->groups[i].name, sizeof page->groups[i].name);
    }
    for (int64_t i = 0; i < head.capacity; i++) {
        ls__call_sanitize(&page->records[i].call);
        page->records[i].call.sequence = page->records[i].sequence;
        /* A busy owner adds records while we copy, and may lap a small ring. */
        if (page->records[i].id > page->recorded && page->records[i].id < INT64_MAX) {
            page->recorded = page->records[i].id;
        }
    }
    return page;
}

const ls__flight_record *ls__page_record(const ls__page *page, uint64_t id) {
    const ls__flight_record *record = &page->records[id % (uint64_t)page->head.capacity];
    bool is_whole = id > 0 && record->id == id && (unsigned)record->state < LS__RECORD_STATES;
    return is_whole ? record : NULL;
}

uint64_t ls__page_first_record(const ls__page *page) {
    uint64_t capacity = (uint64_t)page->head.capacity;
    return page->recorded > capacity ? page->recorded - capacity + 1 : 1;
}

const char *ls__page_group_name(const ls__page *page, uint64_t key) {
    for (int i = 0; i < LS__MOST_PAGE_GROUPS; i++) {
        if (page->groups[i].age > 0 && page->groups[i].key == key) {
            return page->groups[i].name;
        }
    }
    return "?";
}

const ls__wait_entry *ls__stall_oldest_wait(const ls__stall *stall) {
    const ls__wait_entry *oldest = NULL;
    for (int slot = 0; slot < stall->extent; slot++) {
        const ls__wait_entry *wait = &stall->waits[slot];
        if (wait->need != LS__NEEDS_NOTHING && (oldest == NULL || wait->since < oldest->since)) {
            oldest = wait;
        }
    }
    return oldest;
}
