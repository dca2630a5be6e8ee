#include "comm/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "comm/process.h"

enum { KIB = 1024, LARGEST_PAGE = 64 * KIB };

static ls__shm *attached; /* under the process's lock */

static void forget_segments(void) {
    attached = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_segments);
}

ls__floor_plan ls__segment_plan(int ranks) {
    ls__floor_plan plan;
    /* Two ranks are fastest when a slot stays in the second-level cache. More of them need room for
     * a fair piece each, and for few meetings if they share cores. */
    plan.slot_size = ranks <= 2 || ranks > 32 ? 256 * KIB : 512 * KIB;
    plan.slot_size = ranks == 1 ? 64 * KIB : plan.slot_size;
    plan.cell_size = plan.slot_size / ranks / 64 * 64;
    plan.ring_size = ranks <= 8 ? 256 * KIB : ls__round_up(2048 * KIB / ranks, 4 * KIB);
    int64_t seats_end = (int64_t)(sizeof(ls__segment) + (size_t)ranks * sizeof(ls__seat));
    plan.slots = ls__round_up(seats_end, LS__LINE_BYTES);
    plan.rings = ls__round_up(plan.slots + 2 * (plan.slot_size + LS__LINE_BYTES) * ranks, 4 * KIB);
    plan.end = ls__round_up(plan.rings + plan.ring_size * ranks * ranks, LARGEST_PAGE);
    return plan;
}

int ls__segment_create(int ranks) {
    char purpose[32];
    snprintf(purpose, sizeof purpose, "%d ranks", ranks);
    int fd = ls__descriptor_keep_private(memfd_create("lockstep-group", MFD_CLOEXEC));
    if (fd < 0) {
        ls__error_errno("cannot create shared memory for %s", purpose);
    } else if (!ls__descriptor_reserve(fd, 0, ls__segment_plan(ranks).rings, purpose)) {
        ls__descriptor_close(fd);
        return -1;
    }
    return fd;
}

/* Each rank holds a record lock on "its" byte of the file for as long as it lives. The kernel drops
 * the lock when the process ends, and a forked child does not inherit it. Unlike a process id it
 * cannot be reused, and unlike a pidfd it works in every container and on old kernels. */
static struct flock life_lock(int rank) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

bool ls__segment_attach(ls__shm *shm) {
    size_t size = (size_t)shm->plan.end;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, shm->fd, 0);
    if (memory == MAP_FAILED) {
        ls__error_errno("cannot map %s of shared memory", ls__bytes_phrase((double)size).text);
        return false;
    }
    shm->segment = memory;
    for (int index = 0; index < 2 * shm->size; index++) {
        int64_t offset = shm->plan.slots + index * (shm->plan.slot_size + LS__LINE_BYTES);
        shm->slots[index / 2][index % 2] = (ls__slot *)((unsigned char *)memory + offset);
    }
    struct flock lock = life_lock(shm->rank);
    struct stat file;
    if (madvise(memory, size, MADV_DONTFORK) != 0 || fstat(shm->fd, &file) != 0 ||
        fcntl(shm->fd, F_SETLK, &lock) != 0) {
        ls__error_errno("cannot take rank %d's place in shared memory", shm->rank);
        return false;
    }
    ls__process_lock();
    shm->inode = file.st_ino;
    shm->next = attached;
    attached = shm;
    ls__process_unlock();
    atomic_store(&shm->segment->seats[shm->rank].presence, LS__PRESENT);
    return true;
}

/* Closing any descriptor of a file drops all of a process's locks on it. So while another thread
 * is a rank of the same group, that one inherits the descriptors. */
static bool bequeath_descriptors(ls__shm *shm) {
    ls__shm *heir = NULL;
    ls__process_lock();
    for (ls__shm **link = &attached; *link != NULL;) {
        if (*link == shm) {
            *link = shm->next;
        } else {
            heir = (*link)->inode == shm->inode ? *link : heir;
            link = &(*link)->next;
        }
    }
    shm->spare_fds[shm->spare_count++] = shm->fd;
    for (int i = 0; heir != NULL && i < shm->spare_count; i++) {
        heir->spare_fds[heir->spare_count++] = shm->spare_fds[i];
    }
    ls__process_unlock();
    return heir != NULL;
}

void ls__segment_detach(ls__shm *shm) {
    if (shm->segment != NULL) {
        munmap(shm->segment, (size_t)shm->plan.end);
    }
    if (!bequeath_descriptors(shm)) {
        for (int i = 0; i < shm->spare_count; i++) {
            ls__descriptor_close(shm->spare_fds[i]);
        }
    }
}

/* A process cannot see its own locks. */
static bool is_in_this_process(const ls__shm *shm, int rank) {
    bool is_found = false;
    ls__process_lock();
    for (const ls__shm *other = attached; other != NULL; other = other->next) {
        is_found = is_found || (other->inode == shm->inode && other->rank == rank);
    }
    ls__process_unlock();
    return is_found;
}

bool ls__segment_rank_is_dead(const ls__shm *shm, int rank) {
    const ls__seat *seat = &shm->segment->seats[rank];
    if (atomic_load(&seat->presence) != LS__PRESENT) {
        return false;
    }
    struct flock lock = life_lock(rank);
    bool is_unlocked = fcntl(shm->fd, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
    /* A rank that leaves says so before it lets go of the lock. */
    return is_unlocked && !is_in_this_process(shm, rank) &&
           atomic_load(&seat->presence) == LS__PRESENT;
}
