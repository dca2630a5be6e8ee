/* A rank's side of core binding. The launcher confines it to a share of the job's cores, and says
 * so in a variable, as "share/all": "0-3/0-15". */
#ifndef LS_BASE_BINDING_H
#define LS_BASE_BINDING_H

#include <lockstep/base.h>

#include <sched.h>

#define LS__BINDING_VARIABLE "LOCKSTEP_CORES"

/* Room for any set as a list. */
enum { LS__CORE_LIST_BYTES = 4 * CPU_SETSIZE };

/* Reads a list in the kernel's style, "0-3,8", and returns where it ends. */
const char *ls__core_list_read(const char *text, cpu_set_t *cores);
void ls__core_list_write(const cpu_set_t *cores, char text[LS__CORE_LIST_BYTES]);

/* Whether this thread is confined to the share that a launcher gave it; if so, `all` receives the
 * job's cores. A mask that somebody has set since then is theirs, and does not count. */
bool ls__binding_holds(cpu_set_t *all);

/* If this process is bound to fewer cores than `threads`, lets it use all of the job's. */
void ls__binding_make_room(int threads);

#endif
