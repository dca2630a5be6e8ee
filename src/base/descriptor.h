#ifndef LS_BASE_DESCRIPTOR_H
#define LS_BASE_DESCRIPTOR_H

#include <fcntl.h>
#include <unistd.h>

/* In a program that started with a standard stream closed, a new descriptor takes that stream's
 * number, and the next printf would write over shared memory. Passes -1 through. */
static inline int ls__above_standard_streams(int fd) {
    if (fd < 0 || fd > STDERR_FILENO) {
        return fd;
    }
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

#endif
