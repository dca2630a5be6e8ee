#include "comm/shm/rendezvous.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/process.h"
#include "comm/shm/lobby.h"

typedef struct greeting {
    char version[16];
    int rank;
    int size;
} greeting;

typedef struct socket_name {
    struct sockaddr_un address;
    socklen_t length;
} socket_name;

static socket_name name_socket(const ls__roster *roster) {
    socket_name name = {.address.sun_family = AF_UNIX};
    /* The leading zero byte makes the name abstract: it has no file, and dies with the socket. */
    int length = snprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1,
                          "lockstep/%u/%016" PRIx64, geteuid(), roster->key);
    name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return name;
}

static int open_socket(void) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        ls__error_errno("cannot open a socket to meet the other ranks");
    }
    return fd;
}

static bool is_same_user(int connection) {
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

/* Rank 0's answer: an ls__error, with the segment's descriptor attached if that says LS_OK. */
typedef struct answer {
    ls__error verdict;
    struct iovec body;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} answer;

static struct msghdr envelope(answer *reply) {
    memset(reply, 0, sizeof *reply);
    reply->body = (struct iovec){&reply->verdict, sizeof reply->verdict};
    return (struct msghdr){.msg_iov = &reply->body,
                           .msg_iovlen = 1,
                           .msg_control = reply->control,
                           .msg_controllen = sizeof reply->control};
}

/* ---- Rank 0 ---- */

static void send_answer(int connection, int segment_fd) {
    answer reply;
    struct msghdr message = envelope(&reply);
    reply.verdict.code = ls_error_code();
    snprintf(reply.verdict.message, sizeof reply.verdict.message, "%s", ls_error_message());
    if (ls_ok()) {
        struct cmsghdr *header = (struct cmsghdr *)reply.control;
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(sizeof segment_fd);
        memcpy(CMSG_DATA(header), &segment_fd, sizeof segment_fd);
    } else {
        message.msg_control = NULL;
        message.msg_controllen = 0;
    }
    /* A rank that has hung up is dealt with by the caller. */
    if (sendmsg(connection, &message, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET) {
        ls__error_errno("cannot hand the shared memory to a rank");
    }
}

static void check_greeting(const ls__lobby *lobby, const greeting *hello) {
    int size = lobby->base.roster->size;
    if (strncmp(hello->version, LS_VERSION, sizeof hello->version) != 0) {
        ls_error_set(LS_ERR_MISMATCH, "rank %d runs Lockstep %.15s, but rank 0 runs %s",
                     hello->rank, hello->version, LS_VERSION);
    } else if (hello->size != size) {
        ls_error_set(LS_ERR_MISMATCH, "rank %d expects %d ranks, but rank 0 expects %d",
                     hello->rank, hello->size, size);
    } else if (hello->rank < 0 || hello->rank >= size || !lobby->awaited[hello->rank]) {
        ls_error_set(LS_ERR_MISMATCH, "two processes claim to be rank %d", hello->rank);
    }
}

/* Whether the connection was a rank that has now taken its seat. It hangs up after that, and from
 * then on its death shows in the segment. */
static bool admit(ls__shm *shm, ls__lobby *lobby, int connection) {
    greeting hello;
    if (!is_same_user(connection) || !ls__lobby_wait_readable(lobby, connection) ||
        recv(connection, &hello, sizeof hello, 0) != sizeof hello) {
        return false;
    }
    check_greeting(lobby, &hello);
    send_answer(connection, shm->fd);
    if (!ls_ok() || !ls__lobby_wait_readable(lobby, connection)) {
        return false;
    }
    bool is_seated = atomic_load(&shm->segment->seats[hello.rank].presence) != LS__EXPECTED;
    lobby->awaited[hello.rank] = !is_seated;
    lobby->hung_up[hello.rank] = !is_seated;
    return is_seated;
}

static void admit_all(ls__shm *shm, ls__lobby *lobby) {
    int listener = open_socket();
    if (listener < 0) {
        return;
    }
    socket_name name = name_socket(shm->base.roster);
    if (bind(listener, (struct sockaddr *)&name.address, name.length) != 0 ||
        listen(listener, shm->size) != 0) {
        ls__error_errno("cannot listen for the other ranks; is the same job already starting");
    }
    int joined = 1;
    /* Strangers may keep the socket readable, and must not put off the deadline. */
    while (joined < shm->size && ls__lobby_keep_waiting(lobby) &&
           ls__lobby_wait_readable(lobby, listener)) {
        int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (connection >= 0) {
            joined += admit(shm, lobby, connection);
            close(connection);
        } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            ls__error_errno("cannot accept a rank's connection");
        }
    }
    close(listener);
}

static void host(ls__shm *shm, ls__lobby *lobby) {
    shm->fd = ls__segment_create(shm->size);
    if (shm->fd < 0 || !ls__segment_attach(shm)) {
        return;
    }
    if (shm->size > 1) {
        admit_all(shm, lobby);
    }
    if (!ls_ok()) {
        /* For the ranks that have the segment already. */
        lobby->failure.error.code = ls_error_code();
        snprintf(lobby->failure.error.message, LS__MESSAGE_BYTES, "%s", ls_error_message());
        shm->base.table->fail(&shm->base, &lobby->failure);
    }
}

/* ---- The other ranks ---- */

/* Returns the segment's descriptor, or -1. */
static int receive_answer(int connection) {
    answer reply;
    struct msghdr message = envelope(&reply);
    if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) != sizeof reply.verdict) {
        ls_error_set(LS_ERR_PEER, "rank 0 gave up or died while the ranks were joining");
        return -1;
    }
    ls__error_restore(&reply.verdict);
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header == NULL || header->cmsg_type != SCM_RIGHTS) {
        ls_error_set(LS_ERR_SYSTEM, "could not receive the shared memory: too many open files");
        return -1;
    }
    int fd;
    memcpy(&fd, CMSG_DATA(header), sizeof fd);
    fd = ls__descriptor_keep_private(fd);
    if (fd < 0) {
        ls__error_errno("cannot keep the shared memory");
    }
    return fd;
}

static bool try_to_connect(const ls__roster *roster, const ls__key_source *source, int connection) {
    if (source != NULL && !source->find(source->context)) {
        return false;
    }
    socket_name name = name_socket(roster);
    if (connect(connection, (struct sockaddr *)&name.address, name.length) != 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR) {
            ls__error_errno("cannot connect to rank 0");
        }
        return false;
    }
    if (!is_same_user(connection)) {
        ls_error_set(LS_ERR_STATE, "a process of another user is listening in rank 0's place");
    }
    return ls_ok();
}

static void visit(ls__shm *shm, ls__lobby *lobby, const ls__key_source *source) {
    int connection = open_socket();
    if (connection < 0) {
        return;
    }
    double pause = 100e-6;
    while (!try_to_connect(shm->base.roster, source, connection) && ls__lobby_keep_waiting(lobby)) {
        ls__sleep(pause);
        pause = pause < 0.005 ? 2 * pause : pause;
    }
    if (ls_ok()) {
        greeting hello = {LS_VERSION, shm->rank, shm->size};
        /* If this fails, rank 0 has hung up, which reading the answer will show. */
        send(connection, &hello, sizeof hello, MSG_NOSIGNAL);
        shm->fd = ls__lobby_wait_readable(lobby, connection) ? receive_answer(connection) : -1;
    }
    if (ls_ok()) {
        ls__segment_attach(shm);
    }
    /* Not just close, since a child that another thread forked may hold the socket too. */
    shutdown(connection, SHUT_RDWR);
    close(connection);
}

bool ls__shm_rendezvous(ls__shm *shm, const ls__parentage *parent, const ls__key_source *source) {
    ls__lobby lobby;
    ls__lobby_open(&lobby, shm->base.roster, parent);
    if (shm->rank == 0) {
        host(shm, &lobby);
    } else {
        visit(shm, &lobby, source);
    }
    ls__lobby_close(&lobby);
    return ls_ok();
}
