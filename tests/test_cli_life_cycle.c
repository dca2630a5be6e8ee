/* How a job under `lockstep run` ends: ranks and launchers are really signalled and killed. */
#include <dirent.h>
#include <signal.h>
#include <unistd.h>

#include "support/files.h"
#include "support/jobs.h"

enum { RANKS = 4, MOST_PROCESSES = 32 };

/* ---- This program as a rank ---- */

static void write_for_rank(const char *name, int rank, const char *text) {
    char path[32];
    snprintf(path, sizeof path, "%s%d", name, rank);
    write_text(path, text);
}

/* Reduces until that fails. If `is_stubborn`, rank 2 ignores signals and outstays the failure. */
static int reduce_for_ever(bool is_stubborn) {
    static float values[1 << 18];
    ls_group *world = ls_group_from_env(NULL);
    int rank = ls_group_rank(world);
    is_stubborn = is_stubborn && rank == 2;
    if (is_stubborn) {
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
    }
    ls_buffer buffer = ls_buffer_of(values, LS_FLOAT32, COUNT(values));
    ls_all_reduce(world, buffer, LS_SUM, NULL);
    char pid[16];
    snprintf(pid, sizeof pid, "%d\n", (int)getpid());
    write_for_rank("pid", rank, pid);
    while (ls_ok()) {
        ls_all_reduce(world, buffer, LS_SUM, NULL);
    }
    write_for_rank("caught", rank, ls_error_code() == LS_ERR_PEER ? ls_error_message() : "");
    if (is_stubborn) {
        pause();
    }
    ls_group_destroy(world);
    return ls_error_report(stderr);
}

/* ---- The tests ---- */

static pid_t pid_of_rank(int rank) {
    char path[32];
    snprintf(path, sizeof path, "pid%d", rank);
    return pid_in(path);
}

static void await_ranks(void) {
    for (int rank = 0; rank < RANKS; rank++) {
        pid_of_rank(rank);
    }
}

static pid_t parent_of(const char *pid) {
    char path[300];
    char line[512] = "";
    snprintf(path, sizeof path, "/proc/%s/stat", pid);
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        return 0;
    }
    const char *name_end = fgets(line, sizeof line, file) == NULL ? NULL : strrchr(line, ')');
    fclose(file);
    return name_end == NULL ? 0 : (pid_t)strtol(name_end + 3, NULL, 10);
}

static int find_children(pid_t parent, pid_t children[MOST_PROCESSES]) {
    int count = 0;
    DIR *proc = opendir("/proc");
    for (struct dirent *entry = readdir(proc); entry != NULL; entry = readdir(proc)) {
        if (count < MOST_PROCESSES && parent_of(entry->d_name) == parent) {
            children[count++] = (pid_t)strtol(entry->d_name, NULL, 10);
        }
    }
    closedir(proc);
    return count;
}

/* Memory with no name goes with the last process that maps it. */
static void expect_only_nameless_segments(pid_t pid) {
    char line[1024];
    snprintf(line, sizeof line, "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(line, "r");
    assert_non_null(maps);
    int segments = 0;
    while (fgets(line, sizeof line, maps) != NULL) {
        if (strstr(line, " rw-s ") != NULL) {
            expect_contains(line, "(deleted)");
            segments++;
        }
    }
    fclose(maps);
    assert_true(segments > 0);
}

static void rank_killed_in_mid_collective_is_named_by_survivors_and_launcher(void **state) {
    (void)state;
    pid_t launcher = start_command("exec $lockstep run -n 4 --failure-grace 100 \"$self\" meek");
    await_ranks();
    pid_t victim = pid_of_rank(1);
    kill(victim, SIGKILL);
    command_result result = finish_command(launcher);
    expect_status(&result, 1);
    assert_true(file_holds("caught0", "rank 1"));
    assert_true(file_holds("caught2", "rank 1"));
    assert_true(file_holds("caught3", "rank 1"));
    char culprit[64];
    snprintf(culprit, sizeof culprit, "lockstep: rank 1 (pid %d on ", (int)victim);
    expect_contains(result.err, culprit);
    expect_contains(result.err, ") was killed by signal 9");
    /* One survivor's account, and the launcher's. */
    assert_int_equal(occurrences(result.err, "lockstep: "), 2);
}

/* `signals` ends in 0. Returns the launcher's exit status. */
static int end_stubborn_job(const char *flags, const int *signals) {
    pid_t launcher = start_command("rm -f pid?; exec $lockstep run -n 4 --tag --max-restarts 9 %s "
                                   "sh -c 'echo >started; exec \"$self\" stubborn'",
                                   flags);
    wait_for_text("started", "\n");
    await_ranks();
    expect_only_nameless_segments(pid_of_rank(2));
    pid_t children[MOST_PROCESSES];
    int count = find_children(launcher, children);
    assert_true(count > RANKS);
    for (; *signals != 0; signals++) {
        kill(launcher, *signals);
        wait_until_gone(pid_of_rank(0));
    }
    int status = finish_command(launcher).status;
    for (int i = 0; i < count; i++) {
        wait_until_gone(children[i]);
    }
    remove("started");
    return status;
}

static void signalled_launcher_leaves_no_process_or_segment(void **state) {
    (void)state;
    assert_int_equal(end_stubborn_job("--grace 0.1", (int[]){SIGINT, 0}), 128 + SIGINT);
    assert_int_equal(end_stubborn_job("--grace 0.1", (int[]){SIGTERM, 0}), 128 + SIGTERM);
    assert_int_equal(end_stubborn_job("", (int[]){SIGKILL, 0}), 128 + SIGKILL);
    assert_int_equal(end_stubborn_job("--grace 1e6", (int[]){SIGTERM, SIGKILL, 0}), 128 + SIGKILL);
    assert_int_not_equal(end_stubborn_job("--grace 1e6", (int[]){SIGINT, SIGTERM, SIGKILL, 0}), 0);
}

static void signals_are_passed_on_and_a_second_one_kills(void **state) {
    (void)state;
    pid_t launcher =
        start_command("exec $lockstep run -n 2 --grace 1e6 sh -c "
                      "'trap \"echo INT >got$RANK\" INT TERM; trap \"echo USR1 >got$RANK\" USR1; "
                      "echo $$ >pid$RANK; while :; do sleep 0.01; done 2>/dev/null'");
    pid_t ranks[] = {pid_in("pid0"), pid_in("pid1")};
    kill(launcher, SIGUSR1);
    wait_for_text("got0", "USR1");
    wait_for_text("got1", "USR1");
    kill(launcher, SIGINT);
    wait_for_text("got0", "INT");
    wait_for_text("got1", "INT");
    kill(launcher, SIGTERM);
    expect_refusal(finish_command(launcher), 128 + SIGINT, "stopped by signal 2");
    wait_until_gone(ranks[0]);
    wait_until_gone(ranks[1]);
}

static void program_under_a_wrapper_gets_its_grace(void **state) {
    (void)state;
    write_text("program", "trap 'sleep 0.2; echo >saved; exit' HUP; echo $$ >pid\n"
                          "while :; do sleep 0.01; done 2>/dev/null\n");
    pid_t launcher = start_command("exec $lockstep run -n 1 --grace 1e6 sh -c 'sh program; exit'");
    pid_in("pid");
    kill(launcher, SIGHUP);
    assert_int_equal(finish_command(launcher).status, 128 + SIGHUP);
    assert_true(file_exists("saved"));
}

/* Descendants that stay in the rank's process group, leave it, leave its session, and are ranks of
 * a job of their own; and a bystander, which must be left alone. */
static pid_t start_job_with_descendants(const char *wrapper) {
    write_text("stay", "echo $$ >$1; exec sleep 1000\n");
    write_text("rank", "sh stay plain &\n"
                       "(set -m; env -i sh stay in_own_group &)\n"
                       "(setsid sh stay daemon &)\n"
                       "$lockstep run -n 1 sh -c 'setsid sh stay nested; exit' &\n"
                       "until [ -e finish ]; do sleep 0.01; done\n");
    return start_command("exec %s $lockstep run -n 1 bash rank", wrapper);
}

static void expect_no_descendant_after(const char *wrapper, void (*end_job)(pid_t launcher)) {
    static const char *const kinds[] = {"plain", "in_own_group", "daemon", "nested"};
    pid_t launcher = start_job_with_descendants(wrapper);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        pid_in(kinds[i]);
    }
    pid_t bystander = start_command("exec $lockstep run -n 1 sh stay bystander");
    pid_in("bystander");
    end_job(launcher);
    wait_for_child(launcher);
    for (size_t i = 0; i < COUNT(kinds); i++) {
        wait_until_gone(pid_in(kinds[i]));
    }
    kill(bystander, SIGTERM);
    assert_int_equal(wait_for_child(bystander), 128 + SIGTERM);
}

static void let_it_finish(pid_t launcher) {
    (void)launcher;
    write_text("finish", "");
}

static void kill_its_group(pid_t launcher) {
    assert_int_equal(kill(-launcher, SIGKILL), 0);
}

static void finished_job_leaves_no_descendant(void **state) {
    (void)state;
    expect_no_descendant_after("", let_it_finish);
}

static void killed_launcher_leaves_no_descendant(void **state) {
    (void)state;
    expect_no_descendant_after("setsid", kill_its_group);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        return reduce_for_ever(strcmp(argv[1], "stubborn") == 0);
    }
    name_self();
    const struct CMUnitTest tests[] = {
        TEST(rank_killed_in_mid_collective_is_named_by_survivors_and_launcher),
        TEST(signalled_launcher_leaves_no_process_or_segment),
        TEST(signals_are_passed_on_and_a_second_one_kills),
        TEST(program_under_a_wrapper_gets_its_grace),
        TEST(finished_job_leaves_no_descendant),
        TEST(killed_launcher_leaves_no_descendant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
