#include "safe_writer.h"

#include <stdbool.h>

static const char replacement[] = "\xEF\xBF\xBD";

/* The length of the character that `lead` starts, or 0 if it starts none. */
static int length_from(unsigned char lead) {
    if (lead < 0x80) {
        return 1;
    }
    if (lead < 0xC2 || lead > 0xF4) {
        return 0;
    }
    if (lead < 0xE0) {
        return 2;
    }
    return lead < 0xF0 ? 3 : 4;
}

static bool is_harmless(uint32_t code, int length) {
    static const uint32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
    bool is_character =
        code >= least_of_length[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    bool is_control =
        (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7F && code < 0xA0);
    bool reorders_text = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return is_character && !is_control && !reorders_text;
}

static unsigned char held_byte(const safe_writer *writer, int index) {
    return (unsigned char)(writer->held >> 8 * (writer->held_count - 1 - index));
}

static void write_held_character(safe_writer *writer) {
    int length = writer->held_count;
    uint32_t code = length == 1 ? writer->held : held_byte(writer, 0) & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        code = code << 6 | (held_byte(writer, i) & 0x3FU);
    }
    if (is_harmless(code, length)) {
        for (int i = 0; i < length; i++) {
            fputc(held_byte(writer, i), writer->stream);
        }
    } else if (code != '\r') {
        fputs(replacement, writer->stream);
    }
    writer->held_count = 0;
}

void safe_finish(safe_writer *writer) {
    if (writer->held_count > 0) {
        fputs(replacement, writer->stream);
        writer->held_count = 0;
    }
}

void safe_write_unknown(safe_writer *writer) {
    safe_finish(writer);
    fputs(replacement, writer->stream);
}

void safe_write(safe_writer *writer, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        bool continues = (byte & 0xC0) == 0x80;
        if (!continues) {
            safe_finish(writer);
        }
        if (writer->held_count == 0) {
            writer->held = 0;
            writer->held_length = length_from(byte);
        }
        writer->held = writer->held << 8 | byte;
        writer->held_count++;
        if (writer->held_length == 0) {
            safe_finish(writer);
        } else if (writer->held_count == writer->held_length) {
            write_held_character(writer);
        }
    }
}
