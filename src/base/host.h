/* What this machine offers the process: instruction sets, cores and memory. */
#ifndef LS_BASE_HOST_H
#define LS_BASE_HOST_H

#include <lockstep/base.h>

/* These two exist on x86-64 only. */
bool ls__host_has_avx2(void); /* with FMA */
bool ls__host_has_avx512(void);

/* Tells the core that the thread is spinning. */
void ls__host_pause(void);

/* Moves the thread to another of the cores that it may use, if there is one, and binds it to none.
 */
void ls__host_change_core(void);

/* Bytes that new work can take without swapping, within the cgroup's limit. */
double ls__host_free_memory(void);

/* The limit on this process's address space in bytes, or infinity. */
double ls__host_address_limit(void);

/* The most memory that this process has had resident, in bytes. */
double ls__host_peak_memory(void);

/* Whether a signal or a debugger has stopped the process. */
bool ls__host_process_is_stopped(int pid);

#endif
