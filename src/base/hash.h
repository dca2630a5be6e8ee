#ifndef LS_BASE_HASH_H
#define LS_BASE_HASH_H

#include <stdint.h>

/* FNV-1a, for short names. The communication library links nothing but libc. */
static inline uint64_t ls__hash_text(const char *text) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *text != '\0'; text++) {
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    }
    return hash;
}

#endif
