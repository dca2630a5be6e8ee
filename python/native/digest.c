/* Fletcher's sums, in lanes that the compiler turns into vectors, so it runs at the speed of
 * memory.
 */
#include <string.h>

#include "native.h"

enum { LANES = 8, BLOCK_BYTES = LANES * sizeof(uint32_t) };

typedef struct sums {
    uint64_t of_words[LANES];
    uint64_t of_sums[LANES];
} sums;

static inline void add_block(sums *s, const unsigned char *block) {
    uint32_t words[LANES];
    memcpy(words, block, sizeof words);
    for (int lane = 0; lane < LANES; lane++) {
        s->of_words[lane] += words[lane];
        s->of_sums[lane] += s->of_words[lane];
    }
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ (hash >> 29);
}

uint64_t ls_python_digest(const void *data, size_t size) {
    const unsigned char *bytes = data;
    sums s = {{0}};
    size_t whole = size - size % BLOCK_BYTES;
    for (size_t at = 0; at < whole; at += BLOCK_BYTES) {
        add_block(&s, bytes + at);
    }
    if (whole < size) {
        unsigned char last[BLOCK_BYTES] = {0};
        memcpy(last, bytes + whole, size - whole);
        add_block(&s, last);
    }
    uint64_t hash = size;
    for (int lane = 0; lane < LANES; lane++) {
        hash = mix(mix(hash, s.of_words[lane]), s.of_sums[lane]);
    }
    return hash;
}
