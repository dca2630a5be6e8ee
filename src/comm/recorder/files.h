/* Where dumps go, what they are called, and how they reach the disk. */
#ifndef LS_COMM_RECORDER_FILES_H
#define LS_COMM_RECORDER_FILES_H

#include <limits.h>

#include "comm/recorder/page.h"

/* Makes the folder for this page's dump, and names the file: JOB-rank-N.jsonl in `folder`, or where
 * the environment says if that is NULL. A new job in the default place pushes out the oldest. */
bool ls__dump_prepare_path(const ls__page_head *head, const char *folder, char path[PATH_MAX]);

bool ls__is_dump_name(const char *name);

/* LOCKSTEP_TRACE_DIR, or else the folder of the job that last dumped to the default place. */
bool ls__dump_find_latest_folder(char path[PATH_MAX]);

/* The file appears whole or not at all. A limit on file size is an error, and raises no signal. */
bool ls__write_whole_file(const char *path, void (*fill)(FILE *file, const void *content),
                          const void *content);

#endif
