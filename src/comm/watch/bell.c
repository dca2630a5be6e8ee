#include "comm/watch/bell.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

void ls__bell_sleep(ls__bell *bell, uint32_t ticket, double seconds) {
    struct timespec span = ls__timespec(seconds);
    syscall(SYS_futex, &bell->word, FUTEX_WAIT, ticket, &span, NULL, 0);
}

void ls__bell_wake(ls__bell *bell, uint32_t ticket) {
    if (atomic_compare_exchange_strong(&bell->word, &ticket, ticket + 1)) {
        syscall(SYS_futex, &bell->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
