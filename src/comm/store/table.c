#include "comm/store/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* Where the key is, or where it would go. */
static size_t position_of(const ls__table *table, const char *key, bool *exists) {
    size_t low = 0;
    size_t high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(table->entries[middle].key, key) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *exists = low < table->count && strcmp(table->entries[low].key, key) == 0;
    return low;
}

const ls__table_entry *ls__table_find(const ls__table *table, const char *key) {
    bool exists = false;
    size_t at = position_of(table, key, &exists);
    return exists ? &table->entries[at] : NULL;
}

/* Keeps the first `kept` bytes of the value, and puts those of the change after them. */
static bool write_value(ls__table_entry *entry, size_t kept, const ls__change *change) {
    char *value = realloc(entry->value, kept + change->size + 1);
    if (value == NULL) {
        ls_error_set(LS_ERR_MEMORY, "out of memory: could not store \"%s\"", change->key);
        return false;
    }
    memcpy(value + kept, change->value, change->size);
    entry->value = value;
    entry->size = kept + change->size;
    value[entry->size] = '\0';
    return true;
}

static bool insert(ls__table *table, size_t at, const ls__change *change) {
    ls__table_entry *entries =
        ls__grow(table->entries, &table->capacity, table->count, sizeof *entries);
    if (entries == NULL) {
        return false;
    }
    table->entries = entries;
    ls__table_entry entry = {.key = ls__format("%s", change->key)};
    if (entry.key == NULL || !write_value(&entry, 0, change)) {
        free(entry.key);
        return false;
    }
    memmove(entries + at + 1, entries + at, (table->count - at) * sizeof entry);
    entries[at] = entry;
    table->count++;
    return true;
}

bool ls__table_apply(ls__table *table, const ls__change *change) {
    bool exists = false;
    size_t at = position_of(table, change->key, &exists);
    if (!exists) {
        return change->kind == LS__CHANGE_DELETE || insert(table, at, change);
    }
    ls__table_entry *entry = &table->entries[at];
    if (change->kind != LS__CHANGE_DELETE) {
        return write_value(entry, change->kind == LS__CHANGE_APPEND ? entry->size : 0, change);
    }
    free(entry->key);
    free(entry->value);
    table->count--;
    memmove(entry, entry + 1, (table->count - at) * sizeof *entry);
    return true;
}

void ls__table_free(ls__table *table) {
    for (size_t i = 0; i < table->count; i++) {
        free(table->entries[i].key);
        free(table->entries[i].value);
    }
    free(table->entries);
}
