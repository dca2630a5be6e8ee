#include "comm/watch/census.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "comm/call.h"
#include "comm/process.h"
#include "comm/settings.h"

static bool read_thread_file(int thread_id, const char *name, char *text, size_t capacity) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", thread_id, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, capacity - 1);
    if (fd >= 0) {
        close(fd);
    }
    text[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

/* Another process can wake a futex in such memory. */
static bool may_be_shared(unsigned long long address) {
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    size_t capacity = 0;
    bool is_shared = true;
    while (maps != NULL && getline(&line, &capacity, maps) > 0) {
        char *cursor = NULL;
        unsigned long long start = strtoull(line, &cursor, 16);
        if (address >= start && address < strtoull(cursor + 1, &cursor, 16)) {
            is_shared = cursor[sizeof " rwx" - 1] != 'p';
        }
    }
    free(line);
    if (maps != NULL) {
        fclose(maps);
    }
    return is_shared;
}

/* The file holds "running", or the number of a system call and its arguments. */
static bool is_in_endless_futex(int thread_id) {
    enum { NUMBER, ADDRESS, OPERATION, VALUE, TIMEOUT, FIELDS };
    char text[256];
    if (!read_thread_file(thread_id, "syscall", text, sizeof text)) {
        return false;
    }
    unsigned long long fields[FIELDS];
    char *cursor = text;
    for (int i = 0; i < FIELDS; i++) {
        fields[i] = strtoull(cursor, &cursor, 0);
    }
    int operation = (int)fields[OPERATION] & FUTEX_CMD_MASK;
    return fields[NUMBER] == SYS_futex && fields[TIMEOUT] == 0 &&
           (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET) &&
           ((fields[OPERATION] & FUTEX_PRIVATE_FLAG) != 0 || !may_be_shared(fields[ADDRESS]));
}

/* As ls__census, for one thread. */
static uint64_t signature_of(int thread_id, const ls_comm_hooks *hooks) {
    static const char switches_key[] = "\nvoluntary_ctxt_switches:";
    char status[8192];
    if (!read_thread_file(thread_id, "status", status, sizeof status)) {
        return 0;
    }
    bool is_ours = strstr(status, "Name:\t" LS__THREAD_NAME "\n") == status;
    bool is_of_mpi = strstr(status, "Name:\t" LS__MPI_THREAD_NAME "\n") == status;
    if (is_of_mpi || (!is_ours && hooks->thread_may_call != NULL &&
                      !hooks->thread_may_call(thread_id, hooks->user))) {
        return 1;
    }
    const char *switches = strstr(status, switches_key);
    if (switches == NULL || !is_in_endless_futex(thread_id)) {
        return 0;
    }
    uint64_t wakes = strtoull(switches + strlen(switches_key), NULL, 10);
    return ls__mix(ls__mix(1, (uint64_t)thread_id), wakes) | 1;
}

static bool is_among(int thread_id, const int *sleepers, int count) {
    for (int i = 0; i < count; i++) {
        if (sleepers[i] == thread_id) {
            return true;
        }
    }
    return false;
}

uint64_t ls__census(const int *sleepers, int count) {
    DIR *threads = opendir("/proc/self/task");
    if (threads == NULL) {
        return 0;
    }
    ls_comm_hooks hooks = ls__hooks();
    uint64_t signature = 1;
    for (struct dirent *entry; signature != 0 && (entry = readdir(threads)) != NULL;) {
        int thread_id = (int)strtol(entry->d_name, NULL, 10);
        if (thread_id > 0 && !is_among(thread_id, sleepers, count)) {
            uint64_t own = signature_of(thread_id, &hooks);
            signature = own == 0 ? 0 : ls__mix(signature, own) | 1;
        }
    }
    closedir(threads);
    return signature;
}
