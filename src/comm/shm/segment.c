#include "comm/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.h"

static size_t segment_bytes(int size) {
    return sizeof(ls__segment) + (size_t)size * sizeof(ls__lane);
}

int ls__segment_create(int size) {
    size_t bytes = segment_bytes(size);
    int fd = ls__above_standard_streams(memfd_create("lockstep-group", MFD_CLOEXEC));
    /* Reserving the pages now turns a shortage into an error here, and not a SIGBUS later. */
    int failure = fd < 0 ? errno : EINTR;
    while (failure == EINTR) {
        failure = posix_fallocate(fd, 0, (off_t)bytes);
    }
    if (failure != 0) {
        errno = failure;
        ls__error_errno("cannot reserve %s of shared memory for %d ranks",
                        ls__bytes_phrase((double)bytes).text, size);
        if (fd >= 0) {
            close(fd);
        }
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
    size_t bytes = segment_bytes(shm->membership.size);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, shm->fd, 0);
    if (memory == MAP_FAILED) {
        ls__error_errno("cannot map %s of shared memory", ls__bytes_phrase((double)bytes).text);
        return false;
    }
    shm->segment = memory;
    struct flock lock = life_lock(shm->membership.rank);
    if (madvise(memory, bytes, MADV_DONTFORK) != 0 || fcntl(shm->fd, F_SETLK, &lock) != 0) {
        ls__error_errno("cannot take rank %d's place in shared memory", shm->membership.rank);
        return false;
    }
    ls__lane *lane = &shm->segment->lanes[shm->membership.rank];
    atomic_store(&lane->pid, (int)getpid());
    atomic_store(&lane->presence, LS__JOINED);
    return true;
}

void ls__segment_detach(ls__shm *shm) {
    if (shm->segment != NULL) {
        munmap(shm->segment, segment_bytes(shm->membership.size));
    }
    if (shm->fd >= 0) {
        close(shm->fd);
    }
}

bool ls__segment_rank_is_dead(const ls__shm *shm, int rank) {
    const ls__lane *lane = &shm->segment->lanes[rank];
    if (atomic_load(&lane->presence) != LS__JOINED) {
        return false;
    }
    struct flock lock = life_lock(rank);
    bool unlocked = fcntl(shm->fd, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
    /* A rank that leaves says so before it lets go of the lock. */
    return unlocked && atomic_load(&lane->presence) == LS__JOINED;
}
