#include "comm/recorder/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "comm/recorder/words.h"

/* The bytes at the start of the text that JSON takes as they are. */
static size_t plain_length(const char *text) {
    size_t length = 0;
    while ((unsigned char)text[length] >= ' ' && text[length] != '"' && text[length] != '\\' &&
           ls__character_length(text + length) > 0) {
        length += (size_t)ls__character_length(text + length);
    }
    return length;
}

void ls__json_put_text(FILE *file, const char *text) {
    fputc('"', file);
    for (const char *at = text; *at != '\0';) {
        size_t length = plain_length(at);
        if (length > 0) {
            fwrite(at, 1, length, file);
        } else if (*at == '"' || *at == '\\' || *at == '\n') {
            fprintf(file, "\\%c", *at == '\n' ? 'n' : *at);
        } else {
            fputc('?', file);
        }
        at += length == 0 ? 1 : length;
    }
    fputc('"', file);
}

void ls__json_put_text_field(FILE *file, const char *key, const char *text) {
    fprintf(file, ",\"%s\":", key);
    ls__json_put_text(file, text);
}

void ls__json_put_integer_field(FILE *file, const char *key, int64_t value) {
    fprintf(file, ",\"%s\":%" PRId64, key, value);
}

/* ---- Splitting. Each step returns where the next token starts, or NULL, and takes NULL. ---- */

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t\r\n");
}

static const char *skip_mark(const char *at, char mark) {
    return at != NULL && *at == mark ? skip_spaces(at + 1) : NULL;
}

static const char *skip_text(const char *at) {
    if (at == NULL || *at != '"') {
        return NULL;
    }
    for (at++; *at != '"'; at++) {
        at += *at == '\\';
        if (*at == '\0') {
            return NULL;
        }
    }
    return skip_spaces(at + 1);
}

/* Numbers are looked at closely only when they are asked for. */
static const char *skip_scalar(const char *at) {
    size_t length = at == NULL ? 0 : strspn(at, "0123456789+-.Eaeflnrstu");
    return length > 0 ? skip_spaces(at + length) : skip_text(at);
}

static const char *skip_value(const char *at) {
    const char *item = skip_mark(at, '[');
    if (item == NULL) {
        return skip_scalar(at);
    }
    at = *item == ']' ? item : skip_scalar(item);
    while (at != NULL && *at == ',') {
        at = skip_scalar(skip_mark(at, ','));
    }
    return skip_mark(at, ']');
}

bool ls__json_split(const char *line, ls__json_object *object) {
    const char *at = skip_mark(skip_spaces(line), '{');
    object->count = 0;
    while (at != NULL && *at != '}' && object->count < LS__MOST_JSON_FIELDS) {
        const char *key = object->count == 0 ? at : skip_mark(at, ',');
        const char *value = skip_mark(skip_text(key), ':');
        object->keys[object->count] = key;
        object->values[object->count++] = value;
        at = skip_value(value);
    }
    at = skip_mark(at, '}');
    return at != NULL && *at == '\0';
}

/* ---- Values ---- */

/* "" if it is absent. */
static const char *find(const ls__json_object *object, const char *key) {
    size_t length = strlen(key);
    for (int i = 0; i < object->count; i++) {
        if (strncmp(object->keys[i] + 1, key, length) == 0 && object->keys[i][length + 1] == '"') {
            return object->values[i];
        }
    }
    return "";
}

/* The number in a \uXXXX, or 0. */
static uint32_t code_unit_at(const char *at) {
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u' || strspn(at + 2, "0123456789abcdefABCDEF") < 4) {
        return 0;
    }
    memcpy(digits, at + 2, 4);
    return (uint32_t)strtoul(digits, NULL, 16);
}

static void encode(uint32_t code, char character[5]) {
    static const uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int trail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    character[0] = (char)(leads[trail] | code >> (6 * trail));
    for (int i = 1; i <= trail; i++) {
        character[i] = (char)(0x80 | (code >> (6 * (trail - i)) & 0x3f));
    }
}

/* We write no \u ourselves, but a dump may have been through a script. Returns the bytes taken. */
static int unescape(const char *at, char character[5]) {
    uint32_t code = code_unit_at(at);
    uint32_t low = code >> 10 == 0xd800 >> 10 ? code_unit_at(at + 6) : 0;
    if (low >> 10 == 0xdc00 >> 10) {
        encode(0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff)), character);
        return 12;
    }
    if (code != 0 || strncmp(at, "\\u0000", 6) == 0) {
        encode(code == 0 ? '?' : code, character);
        return 6;
    }
    character[0] = '?';
    if (at[1] == 'n') {
        character[0] = '\n';
    } else if (strchr("\"\\/", at[1]) != NULL) {
        character[0] = at[1];
    }
    return 2;
}

bool ls__json_get_text(const ls__json_object *object, const char *key, char *text,
                       size_t capacity) {
    const char *at = find(object, key);
    size_t length = 0;
    text[0] = '\0';
    if (*at != '"') {
        return false;
    }
    for (at++; *at != '"';) {
        char character[5] = {*at};
        at += *at == '\\' ? unescape(at, character) : 1;
        size_t size = strlen(character);
        if (length + size >= capacity) {
            break;
        }
        memcpy(text + length, character, size + 1);
        length += size;
    }
    return true;
}

/* Returns where the next token starts, or NULL if this one is no integer. */
static const char *read_integer(const char *at, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(at, &end, 10);
    const char *next = skip_spaces(end);
    return end != at && errno == 0 && next == skip_scalar(at) ? next : NULL;
}

bool ls__json_get_integer(const ls__json_object *object, const char *key, int64_t *value) {
    return read_integer(find(object, key), value) != NULL;
}

bool ls__json_get_ranks(const ls__json_object *object, const char *key, ls__rank_set *ranks) {
    const char *at = skip_mark(find(object, key), '[');
    while (at != NULL && *at != ']') {
        int64_t rank = 0;
        at = read_integer(*at == ',' ? skip_mark(at, ',') : at, &rank);
        if (rank < 0 || rank >= LS_MAX_RANKS) {
            return false;
        }
        ls__rank_set_add(ranks, (int)rank);
    }
    return at != NULL;
}
