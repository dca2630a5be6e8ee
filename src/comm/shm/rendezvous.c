#include "comm/shm/rendezvous.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "comm/shm/meet.h"

enum { PATROL_MS = 20 };

typedef struct greeting {
    char version[16];
    int rank;
    int size;
} greeting;

typedef struct rendezvous {
    ls__shm *shm;
    const ls__shm *parent;
    struct sockaddr_un address;
    socklen_t address_length;
    double deadline;
    bool awaited[LS__MAX_LOCAL_RANKS];
} rendezvous;

static void name_socket(rendezvous *meeting) {
    struct sockaddr_un *address = &meeting->address;
    address->sun_family = AF_UNIX;
    /* The leading zero byte makes the name abstract: it has no file, and dies with the socket. */
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "lockstep/%u/%016" PRIx64, geteuid(), meeting->shm->membership.key);
    meeting->address_length =
        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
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

/* False, with an error, once an awaited rank cannot come any more or the deadline has passed. */
static bool worth_waiting(const rendezvous *meeting) {
    const ls__membership *membership = &meeting->shm->membership;
    const ls__shm *parent = meeting->parent;
    if (parent != NULL && !ls__shm_is_healthy(parent)) {
        return false;
    }
    char missing[LS__MESSAGE_BYTES / 2] = "";
    for (int rank = 0; rank < membership->size; rank++) {
        if (!meeting->awaited[rank]) {
            continue;
        }
        if (ls__job_rank_has_exited(rank) ||
            (parent != NULL && ls__segment_rank_is_dead(parent, rank))) {
            ls_error_set(LS_ERR_PEER, "rank %d ended before it joined group \"%s\"", rank,
                         membership->name);
            ls__job_post_failure(rank, ls_error_code(), ls_error_message());
            return false;
        }
        ls__text_append(missing, sizeof missing, "%srank %d", *missing == '\0' ? "" : ", ", rank);
    }
    if (ls__now() >= meeting->deadline) {
        ls_error_set(LS_ERR_TIMEOUT, "%s did not join group \"%s\" within %g s", missing,
                     membership->name, membership->timeout);
    }
    return ls_ok();
}

static bool wait_readable(const rendezvous *meeting, int fd) {
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    while (poll(&watched, 1, PATROL_MS) <= 0) {
        if (!worth_waiting(meeting)) {
            return false;
        }
    }
    return true;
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
    if (sendmsg(connection, &message, MSG_NOSIGNAL) < 0) {
        ls__error_errno("cannot hand the shared memory to a rank");
    }
}

static void check_greeting(const rendezvous *meeting, const greeting *hello) {
    int size = meeting->shm->membership.size;
    if (strncmp(hello->version, LS_VERSION, sizeof hello->version) != 0) {
        ls_error_set(LS_ERR_MISMATCH, "rank %d runs Lockstep %.15s, but rank 0 runs %s",
                     hello->rank, hello->version, LS_VERSION);
    } else if (hello->size != size) {
        ls_error_set(LS_ERR_MISMATCH, "rank %d expects %d ranks, but rank 0 expects %d",
                     hello->rank, hello->size, size);
    } else if (hello->rank < 0 || hello->rank >= size || !meeting->awaited[hello->rank]) {
        ls_error_set(LS_ERR_MISMATCH, "two processes claim to be rank %d", hello->rank);
    }
}

/* Whether the connection was a rank that has now been given the segment. */
static bool admit(rendezvous *meeting, int connection) {
    greeting hello;
    if (!is_same_user(connection) || !wait_readable(meeting, connection) ||
        recv(connection, &hello, sizeof hello, 0) != sizeof hello) {
        return false;
    }
    check_greeting(meeting, &hello);
    send_answer(connection, meeting->shm->fd);
    if (ls_ok()) {
        meeting->awaited[hello.rank] = false;
    }
    return ls_ok();
}

static void host(rendezvous *meeting) {
    int size = meeting->shm->membership.size;
    int listener = open_socket();
    if (listener < 0) {
        return;
    }
    if (bind(listener, (struct sockaddr *)&meeting->address, meeting->address_length) != 0 ||
        listen(listener, size) != 0) {
        ls__error_errno("cannot listen for the other ranks; is the same job already starting");
    }
    int joined = 1;
    while (joined < size && ls_ok() && wait_readable(meeting, listener)) {
        int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (connection >= 0) {
            joined += admit(meeting, connection);
            close(connection);
        } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            ls__error_errno("cannot accept a rank's connection");
        }
        /* Strangers may keep the socket readable, and must not put off the deadline. */
        if (joined < size && ls__now() >= meeting->deadline) {
            worth_waiting(meeting);
        }
    }
    close(listener);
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
    return ls__above_standard_streams(fd);
}

static bool connect_to_host(const rendezvous *meeting, int connection) {
    const struct sockaddr *address = (const struct sockaddr *)&meeting->address;
    double pause = 100e-6;
    while (connect(connection, address, meeting->address_length) != 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR) {
            ls__error_errno("cannot connect to rank 0");
        }
        if (!worth_waiting(meeting)) {
            return false;
        }
        ls__sleep(pause);
        pause = pause < 0.005 ? 2 * pause : pause;
    }
    if (!is_same_user(connection)) {
        ls_error_set(LS_ERR_STATE, "a process of another user is listening in rank 0's place");
    }
    return ls_ok();
}

static void visit(rendezvous *meeting) {
    ls__shm *shm = meeting->shm;
    int connection = open_socket();
    if (connection < 0) {
        return;
    }
    greeting hello = {LS_VERSION, shm->membership.rank, shm->membership.size};
    if (connect_to_host(meeting, connection)) {
        /* If this fails, rank 0 has hung up, which reading the answer will show. */
        send(connection, &hello, sizeof hello, MSG_NOSIGNAL);
        if (wait_readable(meeting, connection)) {
            shm->fd = receive_answer(connection);
        }
    }
    close(connection);
}

bool ls__shm_rendezvous(ls__shm *shm, const ls__shm *parent) {
    const ls__membership *membership = &shm->membership;
    rendezvous meeting = {shm, parent, .deadline = ls__now() + membership->timeout};
    name_socket(&meeting);
    if (membership->rank != 0) {
        meeting.awaited[0] = true;
        visit(&meeting);
        return ls_ok() && ls__segment_attach(shm);
    }
    shm->fd = ls__segment_create(membership->size);
    if (shm->fd < 0 || !ls__segment_attach(shm)) {
        return false;
    }
    for (int rank = 1; rank < membership->size; rank++) {
        meeting.awaited[rank] = true;
    }
    if (membership->size > 1) {
        host(&meeting);
    }
    if (!ls_ok()) {
        /* The ranks that have the segment already would wait in their first call. */
        ls__shm_fail(shm, 0, ls_error_code(), ls_error_message());
    }
    return ls_ok();
}
