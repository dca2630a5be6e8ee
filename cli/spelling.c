#include "spelling.h"

#include <stdbool.h>
#include <string.h>

enum { LONGEST = 32, FAR = 1000 };

static int least(int a, int b) {
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, const char *b) {
    size_t rows = strlen(a);
    size_t columns = strlen(b);
    if (rows > LONGEST || columns > LONGEST) {
        return FAR;
    }
    int cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (int)(i + j);
                continue;
            }
            cost[i][j] = least(cost[i - 1][j], cost[i][j - 1]) + 1;
            cost[i][j] = least(cost[i][j], cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
            }
        }
    }
    return cost[rows][columns];
}

/* As "batch" and "batch-size" are. */
static bool one_begins_the_other(const char *a, const char *b) {
    size_t shared = strlen(a) < strlen(b) ? strlen(a) : strlen(b);
    return shared >= 3 && strncmp(a, b, shared) == 0;
}

void consider_spelling(suggestion *best, const char *typed, const char *candidate) {
    const char *a = typed + strspn(typed, "-");
    const char *b = candidate + strspn(candidate, "-");
    int distance = edit_distance(a, b);
    bool is_close = distance <= (strlen(b) > 4 ? 2 : 1) || one_begins_the_other(a, b);
    if (is_close && (best->word == NULL || distance < best->distance)) {
        *best = (suggestion){candidate, distance};
    }
}
