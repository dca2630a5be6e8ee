/* What shared memory costs, and who can get at it. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/process.h"
#include "support/ranks.h"
#include "support/trial.h"

enum { MIB = 1 << 20 };

/* Of all the groups' segments that this process has open. */
static int64_t shared_bytes(void) {
    int64_t bytes = 0;
    for (int fd = 0; fd < 256; fd++) {
        char path[64];
        char target[64] = "";
        struct stat file;
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 &&
            strstr(target, "lockstep-group") != NULL && fstat(fd, &file) == 0) {
            bytes += file.st_blocks * 512;
        }
    }
    return bytes;
}

/* Memory files count against this limit, so it stands in for a small /dev/shm. */
static void limit_shared_memory(rlim_t bytes) {
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}), 0);
}

static void staging_memory_does_not_grow_with_the_message(ls_group *world) {
    int64_t before = shared_bytes();
    trial_run((trial){ALL_REDUCE, LS_INT64, LS_SUM, 0, MIB / 4}, world);
    assert_int_equal(shared_bytes(), before);
    assert_in_range(before, 1, 9 * MIB);
}

static void too_little_shared_memory_fails_at_the_start_with_the_bytes_needed(ls_group *world) {
    limit_shared_memory(65536);
    assert_null(ls_group_duplicate(world, "starved"));
    expect_contains(ls_error_message(), "cannot reserve 1.0 MiB of shared memory for 2 ranks");
    ls_error_clear();
}

static void buffer_that_one_rank_cannot_reserve_fails_on_all(ls_group *world) {
    bool is_odd = ls_group_rank(world) == 1;
    limit_shared_memory(is_odd ? 4 * MIB : RLIM_INFINITY);
    assert_null(ls_group_alloc(world, 8 * MIB));
    expect_error(is_odd ? LS_ERR_SYSTEM : LS_ERR_MISMATCH,
                 "cannot reserve 8.0 MiB of shared memory");
    expect_usable(world);
}

static void group_buffers_outlive_their_group_and_give_their_pages_back(ls_group *world) {
    int64_t before = shared_bytes();
    void *buffer = ls_group_alloc(world, 4 * MIB);
    assert_true(shared_bytes() >= before + 8 * MIB);
    ls_barrier(world, NULL);
    ls_group_free(buffer);
    ls_barrier(world, NULL);
    assert_int_equal(shared_bytes(), before);

    ls_group *group = ls_group_duplicate(world, "brief");
    char *text = ls_group_alloc(group, 1);
    text[0] = 'x';
    ls_group_destroy(group);
    assert_int_equal(text[0], 'x');
    ls_group_free(text);
    ls_group_free(&before);
    expect_error(LS_ERR_ARGUMENT, "not from ls_group_alloc");
}

static void forked_child_holds_no_shared_memory(ls_group *world) {
    void *buffer = ls_group_alloc(world, 1);
    pid_t child = fork();
    if (child == 0) {
        _exit(shared_bytes() == 0 && msync(buffer, 1, MS_ASYNC) != 0 ? 0 : 1);
    }
    assert_int_equal(wait_for_child(child), 0);
    ls_group_free(buffer);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(8, staging_memory_does_not_grow_with_the_message),
        ON_RANKS(2, too_little_shared_memory_fails_at_the_start_with_the_bytes_needed),
        ON_RANKS(2, buffer_that_one_rank_cannot_reserve_fails_on_all),
        ON_RANKS(2, group_buffers_outlive_their_group_and_give_their_pages_back),
        ON_RANKS(2, forked_child_holds_no_shared_memory),
    };
    return run_rank_tests(argc, argv, tests, COUNT(tests));
}
