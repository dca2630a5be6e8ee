#include "comm/recorder/words.h"

#include <stdarg.h>

#include "base/error.h"

/* Returns the length, as ls__character_length does. */
static int decode(const char *text, uint32_t *code) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4) {
        return 0;
    }
    int length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    *code &= 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

int ls__character_length(const char *text) {
    uint32_t code = 0;
    return decode(text, &code);
}

/* Besides the control codes, the line separators and the marks that reorder a line. */
static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

static void replace_controls(char *text, bool keeps_newlines) {
    while (*text != '\0') {
        uint32_t code = 0;
        int length = decode(text, &code);
        if (length == 0 || (is_control(code) && !(keeps_newlines && code == '\n'))) {
            *text = '?';
            length = 1;
        }
        text += length;
    }
}

void ls__make_printable(char *text) {
    replace_controls(text, false);
}

void ls__say(FILE *out, const char *format, ...) {
    char text[8192];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    replace_controls(text, true);
    fputs(text, out);
}

void ls__finish_saying(FILE *out) {
    if ((fflush(out) != 0 || ferror(out)) && ls_ok()) {
        ls__error_errno("cannot write the report");
    }
}

ls__phrase ls__duration_phrase(double seconds) {
    ls__phrase phrase;
    if (seconds < 0.01) {
        snprintf(phrase.text, sizeof phrase.text, "%.1f ms", seconds > 0 ? seconds * 1000 : 0);
    } else if (seconds < 1) {
        snprintf(phrase.text, sizeof phrase.text, "%.0f ms", seconds * 1000);
    } else if (seconds < 600) {
        snprintf(phrase.text, sizeof phrase.text, "%.1f s", seconds);
    } else {
        snprintf(phrase.text, sizeof phrase.text, "%.0f min", seconds / 60);
    }
    return phrase;
}

int ls__rank_set_count(const ls__rank_set *set) {
    int count = 0;
    for (size_t i = 0; i < sizeof set->bits; i++) {
        count += __builtin_popcount(set->bits[i]);
    }
    return count;
}

const char *ls__verb_for(const ls__rank_set *set, const char *one, const char *many) {
    return ls__rank_set_count(set) == 1 ? one : many;
}
