#include "comm/recorder/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The bytes in the character at `text`, or 0 if it is malformed. */
static int character_length(const unsigned char *text) {
    int length = 1 + (text[0] >= 0xc2) + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    if (text[0] > 0xf4 || (text[0] >= 0x80 && length == 1)) {
        return 0;
    }
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) {
            return 0;
        }
    }
    return length;
}

void ls__json_put_text(FILE *file, const char *text) {
    putc_unlocked('"', file);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0';) {
        int length = character_length(at);
        if (*at == '"' || *at == '\\' || *at == '\n') {
            putc_unlocked('\\', file);
            putc_unlocked(*at == '\n' ? 'n' : *at, file);
        } else if (*at < ' ' || length == 0) {
            putc_unlocked('?', file);
        } else {
            fwrite_unlocked(at, 1, (size_t)length, file);
        }
        at += length == 0 ? 1 : length;
    }
    putc_unlocked('"', file);
}

void ls__json_put_text_field(FILE *file, const char *key, const char *text) {
    fprintf(file, ",\"%s\":", key);
    ls__json_put_text(file, text);
}

void ls__json_put_integer_field(FILE *file, const char *key, int64_t value) {
    fprintf(file, ",\"%s\":%" PRId64, key, value);
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t");
}

/* From an opening quote to just past the closing one, or NULL. */
static const char *skip_text(const char *at) {
    for (at++; *at != '"'; at++) {
        at += *at == '\\';
        if (*at == '\0') {
            return NULL;
        }
    }
    return at + 1;
}

const char *ls__json_find(const char *line, const char *key) {
    size_t length = strlen(key);
    for (const char *at = strchr(line, '"'); at != NULL;) {
        const char *end = skip_text(at);
        if (end == NULL) {
            return NULL;
        }
        if (*skip_spaces(end) == ':' && (size_t)(end - at) == length + 2 &&
            memcmp(at + 1, key, length) == 0) {
            return skip_spaces(skip_spaces(end) + 1);
        }
        at = strchr(end, '"');
    }
    return NULL;
}

bool ls__json_get_text(const char *line, const char *key, char *text, size_t capacity) {
    const char *at = ls__json_find(line, key);
    const char *end = at != NULL && *at == '"' ? skip_text(at) : NULL;
    size_t length = 0;
    for (at = end == NULL ? NULL : at + 1; at != NULL && at + 1 < end && length + 1 < capacity;) {
        bool is_escaped = *at == '\\';
        at += is_escaped;
        char c = *at++;
        if (is_escaped && c == 'n') {
            c = '\n';
        } else if ((unsigned char)c < ' ' || c == 0x7f) {
            c = '?';
        }
        text[length++] = c;
    }
    text[length] = '\0';
    return end != NULL;
}

bool ls__json_get_integer(const char *line, const char *key, int64_t *value) {
    const char *at = ls__json_find(line, key);
    char *end = NULL;
    errno = 0;
    *value = at == NULL ? 0 : strtoll(at, &end, 10);
    return at != NULL && end != at && errno == 0;
}
