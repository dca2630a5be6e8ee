/* A safetensors file is the length of a header (8 bytes, little endian), the header, and the
 * tensors' bytes with no gaps. The header is a JSON object that gives each name a "dtype", a
 * "shape" and "data_offsets", counted from its own end. Both our processors are little endian. */
#include <lockstep/io.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "io/file.h"
#include "io/json.h"
#include "tensor/compute.h"
#include "tensor/dict.h"

static const char *const dtype_codes[] = {
    [LS_FLOAT32] = "F32", [LS_FLOAT64] = "F64", [LS_FLOAT16] = "F16", [LS_BFLOAT16] = "BF16",
    [LS_INT32] = "I32",   [LS_INT64] = "I64",   [LS_UINT8] = "U8",    [LS_INT8] = "I8",
    [LS_INT16] = "I16",   [LS_BOOL] = "BOOL",
};
static const char metadata_key[] = "__metadata__";

enum { LENGTH_BYTES = sizeof(uint64_t), PIECE_BYTES = 1 << 20 };

/* ---- Writing ---- */

static json_t *describe(const ls_tensor *tensor, int64_t start) {
    json_t *shape = json_array();
    for (int d = 0; d < tensor->layout.shape.ndim; d++) {
        if (json_array_append_new(shape, json_integer(tensor->layout.shape.dims[d])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", dtype_codes[tensor->dtype], "shape", shape,
                     "data_offsets", (json_int_t)start,
                     (json_int_t)start + (json_int_t)ls__bytes(tensor));
}

static void write_header(ls__draft *draft, const ls_dict *tensors) {
    /* transformers asks for this mark of PyTorch's conventions. */
    json_t *header = json_pack("{s:{s:s}}", metadata_key, "format", "pt");
    int64_t start = 0;
    for (size_t i = 0; header != NULL && i < ls_dict_count(tensors); i++) {
        const char *name = ls_dict_name(tensors, i);
        const ls_tensor *tensor = ls_dict_tensor(tensors, i);
        if (strcmp(name, metadata_key) == 0 ||
            json_object_set_new(header, name, describe(tensor, start)) != 0) {
            ls_error_set(LS_ERR_ARGUMENT,
                         "safetensors_save: the name \"%s\" is reserved or not UTF-8", name);
        }
        start += (int64_t)ls__bytes(tensor);
    }
    char *text = json_dumps(header, JSON_COMPACT);
    json_decref(header);
    if (text == NULL) {
        ls_error_set(LS_ERR_MEMORY, "out of memory while writing %s", draft->path);
        return;
    }
    /* Spaces pad the header, so that the tensors start aligned. */
    size_t length = strlen(text);
    uint64_t padded = (uint64_t)ls__round_up((int64_t)length, LENGTH_BYTES);
    ls__draft_write(draft, &padded, sizeof padded);
    ls__draft_write(draft, text, length);
    ls__draft_write(draft, "        ", padded - length);
    free(text);
}

static void write_tensor(ls__draft *draft, ls_tensor *tensor, char *piece) {
    ls_scope scope = ls_scope_begin();
    const ls_tensor *packed = ls__packed(tensor);
    for (size_t done = 0; ls_ok() && done < ls__bytes(packed); done += PIECE_BYTES) {
        size_t bytes = (size_t)ls__min(PIECE_BYTES, (int64_t)(ls__bytes(packed) - done));
        packed->storage->device->download(piece, (const char *)ls__data(packed) + done, bytes);
        ls__draft_write(draft, piece, bytes);
    }
    ls_scope_end(scope);
}

ls_status ls_safetensors_save(const char *path, const ls_dict *tensors) {
    if (!ls__require("safetensors_save", "the path", path) ||
        !ls__require("safetensors_save", "the dictionary", tensors)) {
        return ls_error_code();
    }
    char *piece = ls__alloc(PIECE_BYTES, 1);
    ls__draft draft = ls__draft_begin(path);
    write_header(&draft, tensors);
    for (size_t i = 0; i < ls_dict_count(tensors); i++) {
        write_tensor(&draft, ls_dict_tensor(tensors, i), piece);
    }
    free(piece);
    return ls__draft_finish(&draft);
}

/* ---- Reading ---- */

typedef struct entry {
    const char *name;
    ls_dtype dtype;
    ls_shape shape;
    int64_t start;
    int64_t end;
} entry;

static bool read_dtype(const char *code, ls_dtype *dtype) {
    for (size_t i = 0; i < sizeof dtype_codes / sizeof *dtype_codes; i++) {
        if (strcmp(code, dtype_codes[i]) == 0) {
            *dtype = (ls_dtype)i;
            return true;
        }
    }
    return false;
}

static bool read_shape(const json_t *sizes, ls_shape *shape) {
    if (!json_is_array(sizes) || json_array_size(sizes) > LS_MAX_DIMS) {
        return false;
    }
    shape->ndim = (int)json_array_size(sizes);
    for (int d = 0; d < shape->ndim; d++) {
        const json_t *size = json_array_get(sizes, (size_t)d);
        shape->dims[d] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    bool is_valid = ls__shape_check("", shape);
    ls_error_clear();
    return is_valid;
}

/* Returns what is wrong with the description, or NULL. */
static const char *read_entry(json_t *description, entry *out) {
    const char *code = NULL;
    json_t *sizes = NULL;
    json_int_t start = 0;
    json_int_t end = 0;
    if (json_unpack(description, "{s:s, s:o, s:[I, I!]}", "dtype", &code, "shape", &sizes,
                    "data_offsets", &start, &end) != 0) {
        return "lacks a dtype, a shape or two data_offsets";
    }
    if (!read_dtype(code, &out->dtype)) {
        return "has an element type that Lockstep does not have";
    }
    if (!read_shape(sizes, &out->shape)) {
        return "has a shape that is invalid, or beyond 8 dimensions and 2^48 elements";
    }
    out->start = start;
    out->end = end;
    int64_t bytes = ls__shape_numel(&out->shape) * (int64_t)ls_dtype_size(out->dtype);
    bool fits = start >= 0 && end >= start && end - start == bytes;
    return fits ? NULL : "has offsets that do not match its shape";
}

static int by_position(const void *left, const void *right) {
    const entry *a = left;
    const entry *b = right;
    if (a->start != b->start) {
        return a->start < b->start ? -1 : 1;
    }
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

/* Fills `entries` in the order of the file, and returns how many there are. */
static size_t read_entries(const char *path, json_t *header, int64_t data_bytes, entry *entries) {
    size_t count = 0;
    for (void *at = json_object_iter(header); at != NULL; at = json_object_iter_next(header, at)) {
        entries[count].name = json_object_iter_key(at);
        const char *problem = read_entry(json_object_iter_value(at), &entries[count]);
        if (problem != NULL) {
            ls_error_set(LS_ERR_FORMAT, "%s: \"%s\" %s", path, entries[count].name, problem);
            return 0;
        }
        count++;
    }
    qsort(entries, count, sizeof *entries, by_position);
    int64_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].start != covered) {
            ls_error_set(LS_ERR_FORMAT, "%s: \"%s\" does not start where the tensor before it ends",
                         path, entries[i].name);
        }
        covered = entries[i].end;
    }
    if (covered != data_bytes) {
        ls_error_set(LS_ERR_FORMAT,
                     "%s: its header describes %" PRId64 " bytes of tensors, but it has %" PRId64
                     "%s",
                     path, covered, data_bytes, covered > data_bytes ? "; it is cut short" : "");
    }
    return count;
}

static ls_dict *read_tensors(int fd, const char *path, json_t *header, int64_t data_start,
                             int64_t size) {
    json_object_del(header, metadata_key);
    entry *entries = ls__alloc(json_object_size(header) + 1, sizeof *entries);
    size_t count = entries == NULL ? 0 : read_entries(path, header, size - data_start, entries);
    ls_dict *tensors = ls_dict_new();
    for (size_t i = 0; i < count && ls_ok(); i++) {
        ls_tensor *tensor = ls__empty(path, ls_cpu(), entries[i].dtype, entries[i].shape);
        if (tensor != NULL) {
            ls__read_at(fd, path, ls__data(tensor), ls__bytes(tensor),
                        data_start + entries[i].start);
        }
        ls__dict_append(tensors, entries[i].name, tensor);
    }
    free(entries);
    return tensors;
}

ls_dict *ls_safetensors_load(const char *path) {
    int64_t size = 0;
    int fd = ls__require("safetensors_load", "the path", path) ? ls__open_regular(path, &size) : -1;
    if (fd < 0) {
        return NULL;
    }
    uint64_t length = 0;
    if (size < LENGTH_BYTES || !ls__read_at(fd, path, &length, sizeof length, 0) ||
        length > (uint64_t)size - LENGTH_BYTES) {
        ls_error_set(LS_ERR_FORMAT, "%s is not a safetensors file, or is cut short", path);
    }
    json_t *header = ls_ok() ? ls__json_read(fd, path, LENGTH_BYTES, (int64_t)length) : NULL;
    ls_scope scope = ls_scope_begin();
    ls_dict *tensors = NULL;
    if (header != NULL) {
        tensors = read_tensors(fd, path, header, LENGTH_BYTES + (int64_t)length, size);
    }
    json_decref(header);
    close(fd);
    return ls_scope_end_keeping(scope, tensors);
}
