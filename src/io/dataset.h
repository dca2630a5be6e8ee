#ifndef LS_IO_DATASET_H
#define LS_IO_DATASET_H

#include <lockstep/io.h>

/* Reads tokens [start, start + count), which are within the data set. */
bool ls__dataset_read(const ls_dataset *dataset, int64_t start, int64_t count, int64_t *tokens);

#endif
