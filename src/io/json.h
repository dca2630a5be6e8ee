/* JSON through Jansson, with the library's errors. Results are released with json_decref. */
#ifndef LS_IO_JSON_H
#define LS_IO_JSON_H

#include <jansson.h>

#include <lockstep/base.h>

/* The most JSON text that is parsed. Jansson itself refuses nesting beyond 2048. */
enum { LS__MAX_JSON_BYTES = 16 << 20 };

/* Parses `bytes` of an open file, from `offset`, which must be an object with no repeated key. */
json_t *ls__json_read(int fd, const char *path, int64_t offset, int64_t bytes);

/* The same for the whole of FOLDER/NAME. */
json_t *ls__json_load(const char *folder, const char *name);

/* Writes FOLDER/NAME, and releases `value`. A NULL value is taken for a lack of memory. */
ls_status ls__json_save(const char *folder, const char *name, json_t *value);

#endif
