#include "io/json.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "io/file.h"

static json_t *parse(const char *path, const char *text, size_t bytes) {
    /* Editors on Windows put a byte-order mark first. */
    size_t mark = bytes >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t problem;
    json_t *value = json_loadb(text + mark, bytes - mark, JSON_REJECT_DUPLICATES, &problem);
    if (value == NULL) {
        ls_error_set(LS_ERR_FORMAT, "%s, line %d: not valid JSON in UTF-8: %s", path, problem.line,
                     problem.text);
    } else if (!json_is_object(value)) {
        ls_error_set(LS_ERR_FORMAT, "%s: holds a JSON list where an object should be", path);
        json_decref(value);
        value = NULL;
    }
    return value;
}

json_t *ls__json_read(int fd, const char *path, int64_t offset, int64_t bytes) {
    if (bytes > LS__MAX_JSON_BYTES) {
        ls_error_set(LS_ERR_FORMAT, "%s: has %s of JSON, and the limit is %s", path,
                     ls__bytes_phrase((double)bytes).text,
                     ls__bytes_phrase(LS__MAX_JSON_BYTES).text);
        return NULL;
    }
    char *text = ls__alloc((size_t)bytes, 1);
    bool was_read = text != NULL && ls__read_at(fd, path, text, (size_t)bytes, offset);
    json_t *value = was_read ? parse(path, text, (size_t)bytes) : NULL;
    free(text);
    return value;
}

json_t *ls__json_load(const char *folder, const char *name) {
    ls__path path = ls__path_join(folder, name);
    int64_t size = 0;
    int fd = ls__open_regular(path.text, &size);
    if (fd < 0) {
        return NULL;
    }
    json_t *value = ls__json_read(fd, path.text, 0, size);
    close(fd);
    return value;
}

ls_status ls__json_save(const char *folder, const char *name, json_t *value) {
    ls__path path = ls__path_join(folder, name);
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(value);
    if (text == NULL) {
        return ls_error_set(LS_ERR_MEMORY, "out of memory while writing %s", path.text);
    }
    ls__draft draft = ls__draft_begin(path.text);
    ls__draft_write(&draft, text, strlen(text));
    ls__draft_write(&draft, "\n", 1);
    free(text);
    return ls__draft_finish(&draft);
}
