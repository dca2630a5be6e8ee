/* Buffers of more than 2^31 elements, and large ones on many ranks. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/ranks.h"

enum { TILE = 1 << 22 };

/* Zeros. All the tiles but the first and the last are one and the same memory, so this is cheap. */
static uint8_t *map_tiles(size_t size) {
    uint8_t *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int fd = memfd_create("tile", MFD_CLOEXEC);
    assert_true(data != MAP_FAILED && ftruncate(fd, TILE) == 0);
    for (size_t at = TILE; at + TILE < size; at += TILE) {
        assert_true(mmap(data + at, TILE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) !=
                    MAP_FAILED);
    }
    close(fd);
    return data;
}

static void counts_past_two_to_the_31_are_whole(ls_group *world) {
    const int64_t count = (INT64_C(1) << 31) + 5;
    int rank = ls_group_rank(world);
    uint8_t *data = map_tiles((size_t)count + 1);
    ls_buffer buffer = ls_buffer_of(data, LS_UINT8, count);
    data[0] = 1;
    data[count - 1] = (uint8_t)(3 + rank);
    data[count] = 9;
    ls_all_reduce(world, buffer, LS_SUM, NULL);
    assert_true(data[0] == 2 && data[count - 1] == 7 && data[count] == 9);
    data[count - 1] = (uint8_t)rank;
    ls_send_receive(world, &(ls_message){rank == 1, buffer, 1 - rank}, 1, NULL);
    assert_int_equal(data[count - 1], 1);
    munmap(data, (size_t)count + 1);
}

static void eight_ranks_reduce_256_mb_within_64_mb_of_shared_memory(ls_group *world) {
    const int64_t count = 64 << 20;
    float *data = (float *)map_tiles((size_t)count * sizeof *data);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 << 20, RLIM_INFINITY}), 0);
    ls_group *group = ls_group_duplicate(world, "limited");
    data[count - 1] = 1;
    ls_all_reduce(group, ls_buffer_of(data, LS_FLOAT32, count), LS_SUM, NULL);
    expect_near(data[count - 1], 8, 0);
    ls_group_destroy(group);
    munmap(data, (size_t)count * sizeof *data);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(2, counts_past_two_to_the_31_are_whole),
        ON_RANKS(8, eight_ranks_reduce_256_mb_within_64_mb_of_shared_memory),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
