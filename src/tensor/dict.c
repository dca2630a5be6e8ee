#include "tensor/dict.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/error.h"
#include "tensor/object.h"

typedef struct entry {
    char *name;
    ls_tensor *tensor;
} entry;

struct ls_dict {
    ls__object object;
    entry *entries;
    size_t count;
    size_t capacity;
};

static void finalize_dict(void *object) {
    ls_dict *dict = object;
    for (size_t i = 0; i < dict->count; i++) {
        free(dict->entries[i].name);
        ls_release(dict->entries[i].tensor);
    }
    free(dict->entries);
}

ls_dict *ls_dict_new(void) {
    return ls__object_new(sizeof(ls_dict), finalize_dict);
}

ls_status ls__dict_append(ls_dict *dict, const char *name, ls_tensor *tensor) {
    if (!ls__require("dict_add", "the dictionary", dict) ||
        !ls__require("dict_add", "the name", name) || !ls__require("dict_add", name, tensor)) {
        return ls_error_code();
    }
    entry *entries = ls__grow(dict->entries, &dict->capacity, dict->count, sizeof *entries);
    if (entries == NULL) {
        return ls_error_code();
    }
    dict->entries = entries;
    char *copy = ls__format("%s", name);
    if (copy != NULL) {
        entries[dict->count++] = (entry){copy, ls_retain(tensor)};
    }
    return ls_error_code();
}

ls_status ls_dict_add(ls_dict *dict, const char *name, ls_tensor *tensor) {
    if (ls_dict_find(dict, name) != NULL) {
        return ls_error_set(LS_ERR_ARGUMENT, "dict_add: the name \"%s\" is taken", name);
    }
    return ls__dict_append(dict, name, tensor);
}

size_t ls_dict_count(const ls_dict *dict) {
    return dict == NULL ? 0 : dict->count;
}

const char *ls_dict_name(const ls_dict *dict, size_t index) {
    return index < ls_dict_count(dict) ? dict->entries[index].name : NULL;
}

ls_tensor *ls_dict_tensor(const ls_dict *dict, size_t index) {
    return index < ls_dict_count(dict) ? dict->entries[index].tensor : NULL;
}

ls_tensor *ls_dict_find(const ls_dict *dict, const char *name) {
    for (size_t i = 0; name != NULL && i < ls_dict_count(dict); i++) {
        if (strcmp(dict->entries[i].name, name) == 0) {
            return dict->entries[i].tensor;
        }
    }
    return NULL;
}

bool ls__dict_holds(const ls_dict *dict, const ls_tensor *tensor) {
    for (size_t i = 0; i < ls_dict_count(dict); i++) {
        if (dict->entries[i].tensor == tensor) {
            return true;
        }
    }
    return false;
}

int64_t ls__dict_numel(const ls_dict *dict) {
    int64_t total = 0;
    for (size_t i = 0; i < ls_dict_count(dict); i++) {
        total += ls_tensor_numel(dict->entries[i].tensor);
    }
    return total;
}
