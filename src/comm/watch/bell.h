/* A futex that is free to ring while nobody sleeps on it. It works in shared memory.
 *
 * A sleeper takes a ticket, looks at its condition once more, and sleeps on the ticket. A ringer
 * changes the condition and then rings. All of it is sequentially consistent, so either the sleeper
 * sees the change or the ringer sees the ticket. */
#ifndef LS_COMM_WATCH_BELL_H
#define LS_COMM_WATCH_BELL_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct ls__bell {
    _Atomic uint32_t word; /* odd while a ticket is out */
} ls__bell;

static inline uint32_t ls__bell_take_ticket(ls__bell *bell) {
    return atomic_fetch_or(&bell->word, 1) | 1;
}

/* Returns at once if the bell has rung since the ticket was taken, and may return early. */
void ls__bell_sleep(ls__bell *bell, uint32_t ticket, double seconds);

void ls__bell_wake(ls__bell *bell, uint32_t ticket);

static inline void ls__bell_ring(ls__bell *bell) {
    uint32_t word = atomic_load(&bell->word);
    if (word % 2 == 1) {
        ls__bell_wake(bell, word);
    }
}

#endif
