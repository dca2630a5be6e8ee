/* Finding out what a job is doing: debug levels, notes and the flight recorder. */
#ifndef LOCKSTEP_COMM_DIAGNOSIS_H
#define LOCKSTEP_COMM_DIAGNOSIS_H

#include <lockstep/base.h>

LS_BEGIN_DECLS

/* ---- Debug levels ----
 *
 * Calls are checked at every level, and ranks may have different ones. A group keeps the level that
 * held when it was made. */

typedef enum ls_debug_level {
    LS_DEBUG_OFF,
    LS_DEBUG_INFO,  /* notes on stderr: groups that are joined and left, and slow ranks */
    LS_DEBUG_DETAIL /* also puts call sites in reports, and refuses inputs that hold a NaN */
} ls_debug_level;

/* Until set, the level is that of LOCKSTEP_DEBUG, or else TORCH_DISTRIBUTED_DEBUG: "off", "info" or
 * "detail" in any letter case. Anything else is an error. */
ls_debug_level ls_debug_get(void);
ls_status ls_debug_set(ls_debug_level level);

/* Goes back to following the environment. */
ls_status ls_debug_reload(void);

/* ---- Hooks, for programs and bindings with their own logs, threads or signals ----
 *
 * They are called only during long waits and failures, from any thread, and must not use groups. */

typedef struct ls_comm_hooks {
    size_t size;
    void *user;
    /* Gets the notes, in place of stderr. A slow rank earns one every LOCKSTEP_NOTE_EVERY seconds:
     * by default 10 with this hook, in a job from ls_group_from_env or from LS_DEBUG_INFO up, else
     * never. */
    void (*on_note)(const char *text, void *user);
    /* Asked about every 20 ms by a thread of the program that waits. If true, the group fails with
     * LS_ERR_INTERRUPTED. */
    bool (*is_interrupted)(void *user);
    /* A cycle of waits is a deadlock only if no other thread could still make the missing call. One
     * that runs, reads or sleeps on a timer could, unless this says false for its kernel id. */
    bool (*thread_may_call)(int thread_id, void *user);
    /* Writes where the calling thread is in the program, such as "train.py:41", for a mismatch in a
     * blocking call. Works at every debug level. */
    void (*locate_call)(char *text, size_t capacity, void *user);
} ls_comm_hooks;
#define ls_comm_hooks_defaults .user = NULL

/* For the whole process. NULL removes the hooks. */
ls_status ls_comm_set_hooks(const ls_comm_hooks *hooks);

/* ---- The flight recorder ----
 *
 * A process keeps its latest LOCKSTEP_RECORDS calls (2000), in memory that other processes of the
 * same user can read. At its first mismatch, and when a group fails, it dumps them to the folder
 * LOCKSTEP_TRACE_DIR, or else to a folder for the job under $TMPDIR/lockstep-UID. */

/* Writes this process's records to `folder`, which is made if need be. NULL means the above. */
ls_status ls_recorder_dump(const char *folder);

/* Prints where each rank of a running job is, and who waits for whom. `pid` is a rank or anything
 * that started ranks, or 0 for all of this user's jobs. If `folder` is not NULL, each rank's
 * records are dumped there too. The job need not respond, and is not disturbed. */
ls_status ls_job_status(int pid, const char *folder, FILE *out);

/* Reads the dumps in `folder`, and prints a diagnosis. NULL means the job that last dumped to the
 * default place. If `timeline` is not NULL, writes there a file that Perfetto opens; "" means
 * timeline.json beside the dumps. */
ls_status ls_job_trace(const char *folder, const char *timeline, FILE *out);

LS_END_DECLS

#endif
