/* Reading a page through its descriptor. What comes out is safe to use, whatever was in it. */
#ifndef LS_COMM_RECORDER_READER_H
#define LS_COMM_RECORDER_READER_H

#include "comm/recorder/page.h"

/* Opens descriptor `number` of the process if it is a page. Returns -1, with no error, if not. */
int ls__page_open_foreign(int pid, int number);

/* False for the page of another release. */
bool ls__page_read_head(int fd, ls__page_head *head);

/* False, and no waits, if the owner keeps changing them or has stopped half way. */
bool ls__page_read_stall(int fd, ls__stall *stall);

/* All of it, for the caller to free(), or NULL. Sets no error. */
ls__page *ls__page_read(int fd);

/* NULL if that record is not in the ring any more. */
const ls__flight_record *ls__page_record(const ls__page *page, uint64_t id);

/* The id of the oldest record that may still be there. */
uint64_t ls__page_first_record(const ls__page *page);

/* "?" for a group that the page no longer lists. */
const char *ls__page_group_name(const ls__page *page, uint64_t key);

/* NULL if the process has no wait. */
const ls__wait_entry *ls__stall_oldest_wait(const ls__stall *stall);

#endif
