/* Each pair of ranks has a stream socket for each lane. A rank connects to those below it. */
#include "support/socket_transport.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOST_RANKS = 16, SOCKETS = MOST_RANKS * LS_TRANSPORT_LANES };

typedef struct connection {
    int sockets[SOCKETS]; /* by rank and then lane, or -1 */
} connection;

static struct sockaddr_un address_of(const char *job, uint64_t key, int rank) {
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "lockstep-test/%s/%" PRIx64 "/%d",
             job, key, rank);
    return address;
}

static int call_up(const char *job, const ls_transport_group *group, int rank, int lane) {
    struct sockaddr_un address = address_of(job, group->key, rank);
    int own_index = group->rank * LS_TRANSPORT_LANES + lane;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (int waited_ms = 0; waited_ms < group->timeout * 1000; waited_ms++) {
        if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0) {
            send(fd, &own_index, sizeof own_index, MSG_NOSIGNAL);
            return fd;
        }
        poll(NULL, 0, 1);
    }
    ls_error_set(LS_ERR_TIMEOUT, "rank %d does not listen", rank);
    return fd;
}

static void answer(connection *c, int listener, double timeout) {
    struct pollfd caller = {listener, POLLIN};
    int fd = poll(&caller, 1, (int)(timeout * 1000)) == 1
                 ? accept4(listener, NULL, NULL, SOCK_CLOEXEC)
                 : -1;
    int index = 0;
    if (recv(fd, &index, sizeof index, MSG_WAITALL) == sizeof index) {
        c->sockets[index] = fd;
    } else {
        ls_error_set(LS_ERR_TIMEOUT, "a rank did not connect");
    }
}

static void close_sockets(void *state) {
    connection *c = state;
    for (int i = 0; i < SOCKETS; i++) {
        if (c->sockets[i] >= 0) {
            close(c->sockets[i]);
        }
    }
    free(c);
}

static void *open_sockets(void *job, const ls_transport_group *group) {
    connection *c = malloc(sizeof *c);
    for (int i = 0; i < SOCKETS; i++) {
        c->sockets[i] = -1;
    }
    struct sockaddr_un own = address_of(job, group->key, group->rank);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&own, sizeof own) != 0 ||
        listen(listener, SOCKETS) != 0) {
        ls_error_set(LS_ERR_SYSTEM, "cannot listen");
    }
    for (int i = 0; i < group->size * LS_TRANSPORT_LANES && ls_ok(); i++) {
        int rank = i / LS_TRANSPORT_LANES;
        if (rank < group->rank) {
            c->sockets[i] = call_up(job, group, rank, i % LS_TRANSPORT_LANES);
        } else if (rank > group->rank) {
            answer(c, listener, group->timeout);
        }
    }
    close(listener);
    if (!ls_ok()) {
        close_sockets(c);
        return NULL;
    }
    return c;
}

static ls_transfer_state advance(void *state, ls_transfer *transfer) {
    int fd = ((connection *)state)->sockets[transfer->peer * LS_TRANSPORT_LANES + transfer->lane];
    char *data = (char *)transfer->data + transfer->moved;
    size_t size = transfer->size - transfer->moved;
    ssize_t moved = transfer->is_send ? send(fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                      : recv(fd, data, size, MSG_DONTWAIT);
    if (moved <= 0) {
        return moved < 0 && errno == EAGAIN ? LS_TRANSFER_PENDING : LS_TRANSFER_BROKEN;
    }
    transfer->moved += (size_t)moved;
    return transfer->moved == transfer->size ? LS_TRANSFER_DONE : LS_TRANSFER_PENDING;
}

ls_transport socket_transport(const char *job) {
    return *LS_OPTS(ls_transport, .name = "sockets", .context = (void *)job, .open = open_sockets,
                    .advance = advance, .close = close_sockets);
}
