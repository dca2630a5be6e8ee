/* The library polls its transport, but Gloo only tells a thread that blocks. So each transfer is
 * handed to a Python thread, a carrier, and polling reads a flag without ever taking the GIL. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "native.h"

/* Carriers end at once when asked, unless some other thread keeps the GIL. */
static const double closing_seconds = 60;

static const double nap_seconds = 200e-6;
static const double youth_seconds = 5e-3;

typedef enum slot_state { IDLE, POSTED, DONE, BROKEN } slot_state;

/* There is one for each peer, lane and direction. Its index is the ticket. */
typedef struct slot {
    _Atomic slot_state state;
    ls_transfer transfer;
    double posted_at;
    unsigned events_seen; /* at its last poll */
} slot;

struct ls_python_relay {
    pthread_mutex_t lock;
    pthread_cond_t has_posted;
    pthread_cond_t has_finished;
    bool is_closed;
    bool is_cancelled;
    int carried;        /* taken, and not yet finished */
    atomic_uint events; /* counts transfers that were posted or finished */
    int slot_count;
    slot *slots;
    int *queue; /* a ring of tickets that nobody has taken */
    int queue_start;
    int queue_length;
};

ls_python_relay *ls_python_relay_new(int ranks) {
    int count = ranks * LS_TRANSPORT_LANES * 2;
    ls_python_relay *relay = calloc(1, sizeof *relay);
    slot *slots = calloc((size_t)count, sizeof *slots);
    int *queue = calloc((size_t)count, sizeof *queue);
    if (relay == NULL || slots == NULL || queue == NULL) {
        free(relay);
        free(slots);
        free(queue);
        ls_error_set(LS_ERR_MEMORY, "there is no memory to connect %d ranks", ranks);
        return NULL;
    }
    *relay = (ls_python_relay){.slot_count = count, .slots = slots, .queue = queue};
    pthread_mutex_init(&relay->lock, NULL);
    pthread_cond_init(&relay->has_posted, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&relay->has_finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return relay;
}

void ls_python_relay_free(ls_python_relay *relay) {
    pthread_cond_destroy(&relay->has_finished);
    pthread_cond_destroy(&relay->has_posted);
    pthread_mutex_destroy(&relay->lock);
    free(relay->queue);
    free(relay->slots);
    free(relay);
}

/* ---- The carriers' side ---- */

int ls_python_relay_take(ls_python_relay *relay, ls_transfer *transfer) {
    int ticket = -1;
    pthread_mutex_lock(&relay->lock);
    while (relay->queue_length == 0 && !relay->is_closed) {
        pthread_cond_wait(&relay->has_posted, &relay->lock);
    }
    if (!relay->is_closed) {
        ticket = relay->queue[relay->queue_start];
        relay->queue_start = (relay->queue_start + 1) % relay->slot_count;
        relay->queue_length--;
        relay->carried++;
        *transfer = relay->slots[ticket].transfer;
    }
    pthread_mutex_unlock(&relay->lock);
    return ticket;
}

void ls_python_relay_finish(ls_python_relay *relay, int ticket, bool is_done) {
    pthread_mutex_lock(&relay->lock);
    atomic_store(&relay->slots[ticket].state, is_done ? DONE : BROKEN);
    relay->carried--;
    relay->events++;
    pthread_cond_signal(&relay->has_finished);
    pthread_mutex_unlock(&relay->lock);
}

void ls_python_relay_cancelled(ls_python_relay *relay) {
    pthread_mutex_lock(&relay->lock);
    relay->is_cancelled = true;
    pthread_cond_signal(&relay->has_finished);
    pthread_mutex_unlock(&relay->lock);
}

/* ---- The library's side ---- */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Under the lock. Returns false at the deadline. */
static bool await_finish(ls_python_relay *relay, double deadline) {
    struct timespec time = {.tv_sec = (time_t)deadline};
    time.tv_nsec = (long)(1e9 * (deadline - (double)time.tv_sec));
    return pthread_cond_timedwait(&relay->has_finished, &relay->lock, &time) == 0;
}

/* The library spins on us, on a core that the carriers and Gloo may need. A nap frees it best, but
 * holds up the other lanes. So it is taken only for a young transfer, and only after a whole round
 * of polls in which nothing happened. */
static void make_way(ls_python_relay *relay, slot *polled) {
    unsigned seen = polled->events_seen;
    polled->events_seen = relay->events;
    if (polled->events_seen != seen) {
        return;
    }
    if (now() > polled->posted_at + youth_seconds) {
        sched_yield();
        return;
    }
    pthread_mutex_lock(&relay->lock);
    if (relay->events == seen) {
        await_finish(relay, now() + nap_seconds);
    }
    pthread_mutex_unlock(&relay->lock);
}

static void *open_relay(void *relay, const ls_transport_group *group) {
    (void)group;
    return relay;
}

static void post(ls_python_relay *relay, int ticket, const ls_transfer *transfer) {
    pthread_mutex_lock(&relay->lock);
    relay->slots[ticket].transfer = *transfer;
    relay->slots[ticket].posted_at = now();
    atomic_store(&relay->slots[ticket].state, POSTED);
    relay->events++;
    relay->queue[(relay->queue_start + relay->queue_length++) % relay->slot_count] = ticket;
    pthread_mutex_unlock(&relay->lock);
    pthread_cond_signal(&relay->has_posted);
}

static ls_transfer_state advance(void *connection, ls_transfer *transfer) {
    ls_python_relay *relay = connection;
    int ticket = (transfer->peer * LS_TRANSPORT_LANES + transfer->lane) * 2 + transfer->is_send;
    slot_state state = atomic_load(&relay->slots[ticket].state);
    if (state == IDLE) {
        post(relay, ticket, transfer);
    } else if (state == POSTED) {
        make_way(relay, &relay->slots[ticket]);
    } else if (state == DONE) {
        atomic_store(&relay->slots[ticket].state, IDLE);
        return LS_TRANSFER_DONE;
    }
    return state == BROKEN ? LS_TRANSFER_BROKEN : LS_TRANSFER_PENDING;
}

/* A carrier that finds the relay closed cancels the transfers of the others. */
static void close_relay(void *connection) {
    ls_python_relay *relay = connection;
    double deadline = now() + closing_seconds;
    pthread_mutex_lock(&relay->lock);
    relay->is_closed = true;
    pthread_cond_broadcast(&relay->has_posted);
    for (bool has_time = true; relay->carried > 0 && !relay->is_cancelled && has_time;) {
        has_time = await_finish(relay, deadline);
    }
    pthread_mutex_unlock(&relay->lock);
}

ls_group *ls_python_relay_join(ls_python_relay *relay, int rank, int size,
                               const ls_group_opts *opts) {
    ls_transport transport = *LS_OPTS(ls_transport, .name = "Gloo", .context = relay,
                                      .open = open_relay, .advance = advance, .close = close_relay);
    ls_group *group = ls_group_from_transport(&transport, rank, size, opts);
    if (group == NULL) {
        close_relay(relay);
    }
    return group;
}
