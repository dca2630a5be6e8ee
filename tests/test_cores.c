/* Sharing the cores among ranks: on made-up machines, and for real on two cores of this one. */
#include "launch/cores.h"
#include "support/files.h"
#include "support/jobs.h"

#define TRAIN                                                                                      \
    "$lockstep train --data text --layers 1 --width 16 --context 8 --steps 1 --sample-tokens 0 "

/* Two nodes of four cores of two threads, numbered as Linux does: 0 and 8 share a core. */
static void make_machine(void) {
    command_result result = run_command(
        "mkdir -p sys/devices/system; cd sys/devices/system; mkdir -p node/node0 node/node1; "
        "echo 0-3,8-11 >node/node0/cpulist; echo 4-7,12-15 >node/node1/cpulist; "
        "for i in $(seq 0 15); do at=cpu/cpu$i/topology; mkdir -p $at; core=$((i %% 8)); "
        "echo $core,$((core + 8)) >$at/thread_siblings_list; "
        "echo $((core / 4)) >$at/physical_package_id; done");
    expect_status(&result, 0);
}

/* "threads: share share ..." */
static const char *planned(const char *mask, int allowance, int ranks, int threads) {
    static ls__core_plan plan;
    static char text[256];
    ls__core_request request = {ranks, threads, true, .allowance = allowance, .root = "."};
    ls__core_list_read(mask, &request.mask);
    ls__cores_plan(&request, &plan);
    snprintf(text, sizeof text, "%d:%s", plan.threads, plan.binds ? "" : " unbound");
    for (int rank = 0; plan.binds && rank < ranks; rank++) {
        char share[LS__CORE_LIST_BYTES];
        ls__core_list_write(&plan.shares[rank], share);
        snprintf(text + strlen(text), sizeof text - strlen(text), " %s", share);
    }
    return text;
}

static void shares_keep_siblings_and_nodes_together(void **state) {
    (void)state;
    make_machine();
    assert_string_equal(planned("0-15", 16, 2, 0), "8: 0-3,8-11 4-7,12-15");
    assert_string_equal(planned("0-15", 16, 4, 0), "4: 0-1,8-9 2-3,10-11 4-5,12-13 6-7,14-15");
    assert_string_equal(planned("0-15", 16, 3, 0), "4: 0-1,8-9 2-3,10-11 4-7,12-15");
    assert_string_equal(planned("0-1,8-9", 4, 4, 0), "1: 0 8 1 9");
    /* Keeping to the nodes would leave one rank a single core. */
    assert_string_equal(planned("3-7", 5, 2, 0), "2: 3-5 6-7");
}

static void machine_that_tells_nothing_is_cut_in_order(void **state) {
    (void)state;
    assert_string_equal(planned("0-6", 7, 3, 0), "2: 0-2 3-4 5-6");
}

static void quota_limits_the_threads_but_the_shares_cover_the_mask(void **state) {
    (void)state;
    make_machine();
    assert_string_equal(planned("0-15", 5, 2, 0), "2: 0-3,8-11 4-7,12-15");
    assert_string_equal(planned("0-15", 16, 2, 1), "1: 0-3,8-11 4-7,12-15");
}

static void ranks_or_threads_that_do_not_fit_are_not_bound(void **state) {
    (void)state;
    make_machine();
    assert_string_equal(planned("0-15", 2, 3, 0), "1: unbound");
    assert_string_equal(planned("0-15", 16, 2, 9), "9: unbound");
    assert_string_equal(planned("0-15", 16, 3, 5), "5: unbound");
    assert_string_equal(planned("0-15", 16, 1, 0), "16: unbound");
}

/* ---- For real ---- */

/* Sets $one and $two to lists of that many of our cores, or skips the test. */
static void pick_cores(void) {
    if (ls_cpu_count() < 2) {
        skip();
    }
    cpu_set_t mask;
    assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
    char list[32] = "";
    for (size_t core = 0; strchr(list, ',') == NULL; core++) {
        if (CPU_ISSET(core, &mask)) {
            setenv("one", list, 1);
            snprintf(list + strlen(list), 16, *list == '\0' ? "%zu" : ",%zu", core);
        }
    }
    setenv("two", list, 1);
    unsetenv("OMP_NUM_THREADS");
}

/* As a rank: prints its cores before and after it asks for `threads`, and its threads. */
static int describe_rank(int threads) {
    cpu_set_t before;
    cpu_set_t after;
    sched_getaffinity(0, sizeof before, &before);
    ls_set_threads(threads);
    int used = ls_threads();
    sched_getaffinity(0, sizeof after, &after);
    printf("%d then %d of %d cores, %d threads\n", CPU_COUNT(&before), CPU_COUNT(&after),
           ls_cpu_count(), used);
    return 0;
}

static void expect_ranks(const char *command, const char *description) {
    command_result result = run_command("taskset -c $two %s | uniq", command);
    assert_string_equal(result.out, description);
}

static void ranks_are_bound_to_disjoint_cores_unless_told_otherwise(void **state) {
    (void)state;
    pick_cores();
    command_result result =
        run_command("taskset -c $two $lockstep run -n 2 grep Cpus_allowed_list /proc/self/status | "
                    "cut -f 2 | sort -n | paste -s -d , | grep -x $two");
    expect_status(&result, 0);
    expect_ranks("$lockstep run -n 2 \"$self\" 0", "1 then 1 of 2 cores, 1 threads\n");
    expect_ranks("$lockstep run -n 2 --no-bind \"$self\" 0", "2 then 2 of 2 cores, 1 threads\n");
    expect_ranks("$lockstep run -n 3 \"$self\" 0", "2 then 2 of 2 cores, 1 threads\n");
    expect_ranks("$lockstep run -n 1 printenv OMP_NUM_THREADS", "2\n");
}

static void threads_beyond_a_share_are_not_confined_to_it(void **state) {
    (void)state;
    pick_cores();
    const char *unbound = "2 then 2 of 2 cores, 3 threads\n";
    expect_ranks("$lockstep run -n 2 --threads 3 \"$self\" 0", unbound);
    expect_ranks("env OMP_NUM_THREADS=3 $lockstep run -n 2 \"$self\" 0", unbound);
    const char *released = "1 then 2 of 2 cores, 3 threads\n";
    expect_ranks("$lockstep run -n 2 \"$self\" 3", released);
    expect_ranks("$lockstep run -n 2 env OMP_NUM_THREADS=3 \"$self\" 0", released);
}

static void expect_choice(const char *command, const char *choice) {
    command_result result = run_command("%s", command);
    expect_status(&result, 0);
    expect_contains(result.err, choice);
}

static void training_fits_a_small_affinity_mask_and_says_how(void **state) {
    (void)state;
    pick_cores();
    write_corpus("text", 2000);
    expect_choice("taskset -c $one " TRAIN "-n 1", "1 rank of 1 thread on 1 core, with");
    expect_choice("taskset -c $one " TRAIN "-n 2", "2 ranks of 1 thread on 1 core, taking turns");
    expect_choice("taskset -c $two " TRAIN "-n 1", "1 rank of 2 threads on 2 cores, with");
    expect_choice("taskset -c $two " TRAIN "-n 2", "1 thread on 2 cores, each rank on its own");
    expect_choice("taskset -c $two " TRAIN "-n 2 --no-bind", "1 thread on 2 cores, with");
    expect_choice("taskset -c $two " TRAIN "-n 2 --threads 2",
                  "2 threads on 2 cores, taking turns");
}

/* Setting a real quota takes privileges, so the files that tell of one are made up, in a mount
 * namespace of the test's own. Some containers forbid even that. */
static void training_fits_a_small_quota_and_says_how(void **state) {
    (void)state;
    pick_cores();
    write_corpus("text", 2000);
    write_text("quota", "mount -t tmpfs none /sys/fs/cgroup || exit\n"
                        "for name in '' $(cut -d : -f 2 /proc/self/cgroup); do\n"
                        "    mkdir -p /sys/fs/cgroup/$name\n"
                        "    echo 150000 100000 >/sys/fs/cgroup/$name/cpu.max\n"
                        "done\n"
                        "exec \"$@\"\n");
    if (run_command("unshare -Urm sh quota true").status != 0) {
        skip();
    }
    expect_choice("unshare -Urm sh quota " TRAIN "-n 1", "1 rank of 1 thread on 1 core, with");
    expect_choice("unshare -Urm sh quota " TRAIN "-n 2", "1 thread on 1 core, taking turns");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        return describe_rank((int)strtol(argv[1], NULL, 10));
    }
    name_self();
    const struct CMUnitTest tests[] = {
        TEST(shares_keep_siblings_and_nodes_together),
        TEST(machine_that_tells_nothing_is_cut_in_order),
        TEST(quota_limits_the_threads_but_the_shares_cover_the_mask),
        TEST(ranks_or_threads_that_do_not_fit_are_not_bound),
        TEST(ranks_are_bound_to_disjoint_cores_unless_told_otherwise),
        TEST(threads_beyond_a_share_are_not_confined_to_it),
        TEST(training_fits_a_small_affinity_mask_and_says_how),
        TEST(training_fits_a_small_quota_and_says_how),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
