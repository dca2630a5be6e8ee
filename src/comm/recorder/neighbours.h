/* The pages of the processes on this host that share a group with this one. They are held open, so
 * that a dead rank's records can still be read. This process counts as its own neighbour.
 *
 * Nothing here sets an error: where /proc is closed to us, there is just less to report. */
#ifndef LS_COMM_RECORDER_NEIGHBOURS_H
#define LS_COMM_RECORDER_NEIGHBOURS_H

#include "comm/recorder/page.h"

/* Holds the page that is descriptor `number` of the process, if it has that token. */
void ls__neighbour_meet(int pid, int number, uint64_t token);

/* Each ls__neighbour_meet and each ls__neighbour_retain is undone by one ls__neighbour_release. */
void ls__neighbour_retain(int pid);
void ls__neighbour_release(int pid);

bool ls__neighbour_read_stall(int pid, ls__stall *stall);
bool ls__neighbour_oldest_wait(int pid, ls__wait_entry *wait);
ls__page *ls__neighbour_read_page(int pid);

/* A verdict on any of the pages that names this process, and is later than `since`. */
bool ls__neighbours_find_verdict(double since, ls__verdict *verdict);

#endif
