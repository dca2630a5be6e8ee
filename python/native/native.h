/* What the Python package needs in C beyond the public API. lockstep/_library.py mirrors it. */
#ifndef LS_PYTHON_NATIVE_H
#define LS_PYTHON_NATIVE_H

#include <lockstep/comm.h>

LS_BEGIN_DECLS

/* ---- Calls, in one crossing from Python (steps.c) ---- */

typedef enum ls_python_kind {
    LS_PYTHON_ALL_REDUCE,
    LS_PYTHON_REDUCE,
    LS_PYTHON_BROADCAST,
    LS_PYTHON_ALL_GATHER,
    LS_PYTHON_ALL_GATHER_LIST,
    LS_PYTHON_GATHER,
    LS_PYTHON_GATHER_LIST,
    LS_PYTHON_SCATTER_LIST,
    LS_PYTHON_REDUCE_SCATTER,
    LS_PYTHON_REDUCE_SCATTER_LIST,
    LS_PYTHON_ALL_TO_ALL_LIST,
    LS_PYTHON_BARRIER,
    LS_PYTHON_MONITORED_BARRIER,
    LS_PYTHON_SEND,
    LS_PYTHON_RECEIVE
} ls_python_kind;

/* One call of the library. In memory, its outputs and then its inputs follow it as ls_buffers, and
 * the next step follows those. A call with a single buffer takes it from either side. */
typedef struct ls_python_step {
    ls_python_kind kind;
    ls_reduction reduction;
    int peer; /* or root */
    int tag;
    int outputs;
    int inputs;
    double scale;
} ls_python_step;

/* Runs one step, or any other number as a coalesced call. The rest is as in ls_call_opts. */
ls_status ls_python_run(ls_group *group, const ls_python_step *steps, int count, const char *label,
                        double timeout, ls_work **work, const char *file, int line);

/* Takes part in the group's next collective only to say why this rank cannot make it, and fails
 * with that reason. */
ls_status ls_python_refuse(ls_group *group, const char *reason, double timeout, bool must_block);

/* ---- Calling Python from the library (interpreter.c) ----
 *
 * ctypes would print and drop an exception that leaves a callback, and on the main thread any
 * callback may be the one in which Ctrl-C raises KeyboardInterrupt. These keep it for the caller.
 */

typedef struct ls_python_object ls_python_object;

/* Sets the library's hooks to the functions `note`, `thread_may_call` and `locate_call` of a
 * module, which is borrowed for good. NULL removes them. */
ls_status ls_python_set_hooks(ls_python_object *module);

/* ls_group_from_store, on a borrowed object with `read(key) -> bytes | None` and `write(key,
 * value)`.
 */
ls_group *ls_python_join(ls_python_object *store, int rank, int size, const ls_group_opts *opts);

/* Under the GIL. Raises the exception that was kept for this thread, if any. */
void ls_python_raise(void);

/* True while the main thread runs signal handlers from within a wait. */
extern bool ls_python_is_handling_signals;

/* ---- A transport whose transfers are carried by Python threads (relay.c) ---- */

typedef struct ls_python_relay ls_python_relay;

ls_python_relay *ls_python_relay_new(int ranks);

/* ls_group_from_transport, on the relay. It is closed with the group, or at once on failure. */
ls_group *ls_python_relay_join(ls_python_relay *relay, int rank, int size,
                               const ls_group_opts *opts);

/* Waits for a transfer, copies it and returns its ticket. Returns -1 once the relay is closed. */
int ls_python_relay_take(ls_python_relay *relay, ls_transfer *transfer);

/* The carrier no longer touches the transfer's memory. */
void ls_python_relay_finish(ls_python_relay *relay, int ticket, bool is_done);

/* No transfer's memory will be touched again, even if its carrier never finishes. */
void ls_python_relay_cancelled(ls_python_relay *relay);

/* Once it is closed, and its carriers have ended. */
void ls_python_relay_free(ls_python_relay *relay);

/* ---- Comparing replicas (digest.c) ---- */

/* A checksum that changes with any one word, and with the order of words. */
uint64_t ls_python_digest(const void *data, size_t size);

LS_END_DECLS

#endif
