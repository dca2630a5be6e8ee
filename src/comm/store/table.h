/* The keys and values of a built-in store, in memory. */
#ifndef LS_COMM_STORE_TABLE_H
#define LS_COMM_STORE_TABLE_H

#include <lockstep/base.h>

/* These numbers are written to files. */
typedef enum ls__change_kind {
    LS__CHANGE_SET = 1,
    LS__CHANGE_APPEND = 2,
    LS__CHANGE_DELETE = 3
} ls__change_kind;

typedef struct ls__change {
    ls__change_kind kind;
    const char *key;
    const void *value;
    size_t size;
} ls__change;

typedef struct ls__table_entry {
    char *key;
    char *value; /* with a zero byte after it */
    size_t size;
} ls__table_entry;

/* Starts as zeros. The entries are sorted by key. */
typedef struct ls__table {
    ls__table_entry *entries;
    size_t count;
    size_t capacity;
} ls__table;

/* NULL if the key is absent. Valid until the next change. */
const ls__table_entry *ls__table_find(const ls__table *table, const char *key);

/* False, with an error and the table as it was, if memory runs out. */
bool ls__table_apply(ls__table *table, const ls__change *change);

void ls__table_free(ls__table *table);

#endif
