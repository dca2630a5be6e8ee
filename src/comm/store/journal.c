/* The file is a header and then records: a head, the key with its zero byte, and the value.
 *
 * The header says where the records end, and a writer moves that mark only once its record is
 * whole. So bytes past the mark are what a killed writer left, and the next one writes over them,
 * while a file that ends before the mark has been cut short. */
#include "comm/store/journal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "comm/store/store.h"

#define MAGIC "lockstep store 1"

typedef struct header {
    char magic[sizeof MAGIC - 1];
    uint64_t identity; /* random, to tell this file from a later one at its path */
    uint64_t end;
    uint64_t checksum; /* of the fields above */
} header;

typedef struct record_head {
    uint64_t checksum; /* of all that follows in the record */
    uint16_t kind;
    uint16_t key_size;
    uint32_t value_size;
} record_head;

struct ls__journal {
    char *path;        /* absolute, since the process may change its folder */
    int fd;            /* while locked */
    uint64_t identity; /* of the file that was first read */
    uint64_t replayed; /* the offset up to which the table has the records; 0 at first */
};

/* FNV-1a. */
static uint64_t checksum(const void *bytes, size_t size) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

static bool refuse(const ls__journal *journal, const char *reason) {
    ls_error_set(LS_ERR_FORMAT, "%s %s", journal->path, reason);
    return false;
}

static bool read_at(const ls__journal *journal, void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(journal->fd, (char *)bytes + done, size - done, (off_t)(offset + done));
        if (count == 0) {
            return refuse(journal, "is a store that has been cut short");
        }
        if (count < 0 && errno != EINTR) {
            ls__error_errno("cannot read the store %s", journal->path);
            return false;
        }
        done += count < 0 ? 0 : (size_t)count;
    }
    return true;
}

static bool write_at(const ls__journal *journal, const void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(journal->fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR) {
            ls__error_errno("cannot write to the store %s", journal->path);
            return false;
        }
        done += count < 0 ? 0 : (size_t)count;
    }
    return true;
}

/* One small write within a page, which a signal cannot cut in two. */
static bool write_header(const ls__journal *journal, uint64_t end) {
    header head = {.identity = journal->identity, .end = end};
    memcpy(head.magic, MAGIC, sizeof head.magic);
    head.checksum = checksum(&head, offsetof(header, checksum));
    return write_at(journal, &head, sizeof head, 0);
}

static bool start_file(ls__journal *journal) {
    if (fchmod(journal->fd, 0600) != 0 ||
        getrandom(&journal->identity, sizeof journal->identity, 0) < 0) {
        ls__error_errno("cannot make the store %s", journal->path);
        return false;
    }
    journal->replayed = sizeof(header);
    return write_header(journal, journal->replayed);
}

/* Finds where the records end, in a file of `size` bytes. */
static bool read_header(ls__journal *journal, uint64_t size, uint64_t *end) {
    header head = {0};
    size_t available = size < sizeof head ? size : sizeof head;
    if (!read_at(journal, &head, available, 0)) {
        return false;
    }
    if (memcmp(head.magic, MAGIC, size < sizeof head.magic ? size : sizeof head.magic) != 0) {
        return refuse(journal, "is not a Lockstep store; name a new or empty file");
    }
    if (size >= sizeof head && head.checksum != checksum(&head, offsetof(header, checksum))) {
        return refuse(journal, "is a store whose header is damaged");
    }
    if (size < sizeof head || size < head.end) {
        return refuse(journal, "is a store that has been cut short");
    }
    if (journal->replayed == 0) {
        journal->identity = head.identity;
        journal->replayed = sizeof head;
    }
    if (head.identity != journal->identity || head.end < journal->replayed) {
        return refuse(journal, "has been replaced by another store since it was opened");
    }
    *end = head.end;
    return true;
}

static bool refuse_record(const ls__journal *journal) {
    ls_error_set(LS_ERR_FORMAT, "%s is a store whose record at byte %zu is damaged", journal->path,
                 (size_t)journal->replayed);
    return false;
}

static uint64_t record_checksum(const char *record, size_t size) {
    return checksum(record + sizeof(uint64_t), size - sizeof(uint64_t));
}

static bool replay_record(ls__journal *journal, ls__table *table, uint64_t end) {
    record_head head = {0};
    if (!read_at(journal, &head, sizeof head, journal->replayed)) {
        return false;
    }
    size_t size = sizeof head + head.key_size + head.value_size;
    if (head.kind < LS__CHANGE_SET || head.kind > LS__CHANGE_DELETE || head.key_size == 0 ||
        head.value_size > LS_STORE_MAX_VALUE || size > end - journal->replayed) {
        return refuse_record(journal);
    }
    char *record = ls__alloc(size, 1);
    if (record != NULL && read_at(journal, record, size, journal->replayed)) {
        const char *key = record + sizeof head;
        ls__change change = {head.kind, key, key + head.key_size, head.value_size};
        if (head.checksum != record_checksum(record, size) || key[head.key_size - 1] != '\0') {
            refuse_record(journal);
        } else if (ls__table_apply(table, &change)) {
            journal->replayed += size;
        }
    }
    free(record);
    return ls_ok();
}

static bool catch_up(ls__journal *journal, ls__table *table) {
    struct stat file;
    if (fstat(journal->fd, &file) != 0) {
        ls__error_errno("cannot read the store %s", journal->path);
        return false;
    }
    if (file.st_size == 0 && journal->replayed == 0) {
        return start_file(journal);
    }
    uint64_t end = 0;
    bool is_sound = read_header(journal, (uint64_t)file.st_size, &end);
    while (is_sound && journal->replayed < end) {
        is_sound = replay_record(journal, table, end);
    }
    return is_sound;
}

bool ls__journal_write(ls__journal *journal, ls__table *table, const ls__change *change) {
    record_head head = {.kind = (uint16_t)change->kind,
                        .key_size = (uint16_t)(strlen(change->key) + 1),
                        .value_size = (uint32_t)change->size};
    size_t size = sizeof head + head.key_size + head.value_size;
    char *record = ls__alloc(size, 1);
    if (record == NULL) {
        return false;
    }
    memcpy(record, &head, sizeof head);
    memcpy(record + sizeof head, change->key, head.key_size);
    memcpy(record + sizeof head + head.key_size, change->value, head.value_size);
    head.checksum = record_checksum(record, size);
    memcpy(record, &head, sizeof head);
    if (write_at(journal, record, size, journal->replayed) &&
        write_header(journal, journal->replayed + size) && ls__table_apply(table, change)) {
        journal->replayed += size;
    }
    free(record);
    return ls_ok();
}

/* Without O_NONBLOCK, opening a device could wait for ever. */
static int open_file(const char *path, int flags) {
    int fd = ls__above_standard_streams(
        open(path, flags | O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600));
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0) {
        ls__error_errno("cannot open the store %s", path);
    } else if (!S_ISREG(file.st_mode)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s cannot be a store: it is not a regular file", path);
    } else if (file.st_uid != geteuid()) {
        ls_error_set(LS_ERR_SYSTEM, "%s cannot be a store: it belongs to another user", path);
    } else {
        return fd;
    }
    if (fd >= 0) {
        close(fd);
    }
    return -1;
}

static bool set_lock(int fd, short type) {
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_whence = SEEK_SET}) == 0;
}

/* The kernel's own wait for a lock has no deadline. */
static bool await_lock(const ls__journal *journal, double deadline) {
    /* Even at the deadline, a lock that is passing from hand to hand is worth a moment. */
    double last_try = deadline + 0.1;
    double pause = 20e-6;
    while (!set_lock(journal->fd, F_WRLCK)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR) {
            ls__error_errno("cannot lock the store %s", journal->path);
            return false;
        }
        if (ls__now() >= last_try) {
            ls_error_set(LS_ERR_TIMEOUT,
                         "the store %s was still locked at the deadline; is a process that uses it "
                         "stopped?",
                         journal->path);
            return false;
        }
        ls__sleep(pause);
        pause = pause < 0.002 ? 2 * pause : pause;
    }
    return true;
}

/* The file is opened anew each time. The lock belongs to that opening, so it keeps out forked
 * children and other handles in this process, and a file that was removed is noticed. */
bool ls__journal_lock(ls__journal *journal, ls__table *table, double deadline) {
    journal->fd = open_file(journal->path, 0);
    if (journal->fd < 0) {
        return false;
    }
    if (!await_lock(journal, deadline) || !catch_up(journal, table)) {
        ls__journal_unlock(journal);
        return false;
    }
    return true;
}

/* Closing would not be enough if another thread had forked meanwhile. */
void ls__journal_unlock(ls__journal *journal) {
    set_lock(journal->fd, F_UNLCK);
    close(journal->fd);
}

ls__journal *ls__journal_new(const char *path) {
    int fd = open_file(path, O_CREAT);
    if (fd < 0) {
        return NULL;
    }
    close(fd);
    char *absolute = realpath(path, NULL);
    if (absolute == NULL) {
        ls__error_errno("cannot open the store %s", path);
        return NULL;
    }
    ls__journal *journal = ls__alloc(1, sizeof *journal);
    if (journal == NULL) {
        free(absolute);
        return NULL;
    }
    journal->path = absolute;
    return journal;
}

void ls__journal_destroy(ls__journal *journal) {
    if (journal != NULL) {
        free(journal->path);
        free(journal);
    }
}
