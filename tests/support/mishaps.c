#include "support/mishaps.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/files.h"

static float values[4096];

static ls_buffer floats(int64_t count) {
    return ls_buffer_of(values, LS_FLOAT32, count);
}

static int own_rank;

static void step(ls_group *world, int number) {
    char label[32];
    snprintf(label, sizeof label, "step %d", number);
    ls_all_reduce(world, floats(1024), LS_SUM, LS_OPTS(ls_call_opts, .label = label));
}

static void steps(ls_group *world, int count) {
    for (int number = 1; number <= count; number++) {
        step(world, number);
    }
}

static void steps_with_a_straggler(ls_group *world, int count) {
    for (int number = 1; number <= count; number++) {
        ls__sleep(own_rank == 1 ? 0.03 : 0);
        step(world, number);
    }
}

static void *linger(void *unused) {
    (void)unused;
    for (int second = 0; second < 300; second++) {
        ls__sleep(1);
    }
    return NULL;
}

/* ---- Ranks that disagree ---- */

static void shapes(ls_group *world) {
    steps(world, 2);
    ls_all_reduce(world, floats(own_rank == 2 ? 1000 : 1024), LS_SUM, NULL);
}

static void splits(ls_group *world) {
    ls_buffer inputs[2] = {floats(4), floats(own_rank == 0 ? 6 : 4)};
    ls_buffer outputs[2] = {ls_buffer_of(values + 100, LS_FLOAT32, 4),
                            ls_buffer_of(values + 200, LS_FLOAT32, 4)};
    ls_all_to_all_list(world, outputs, inputs, NULL);
}

static void coalesced(ls_group *world) {
    ls_coalesce_begin(world);
    for (int i = 0; i < 3; i++) {
        ls_all_reduce(world, ls_buffer_of(values + 8 * i, LS_FLOAT32, 8),
                      own_rank == 1 && i == 1 ? LS_MAX : LS_SUM, NULL);
    }
    ls_coalesce_end(world, NULL);
}

static void message(ls_group *world) {
    if (own_rank == 0) {
        ls_send(world, floats(16), 1, 7, NULL);
    } else {
        ls_receive(world, ls_buffer_of(values, LS_INT32, 16), 0, 7, NULL, NULL);
    }
}

static void sites(ls_group *world) {
    if (own_rank == 0) {
        ls_all_reduce(world, floats(1), LS_MEAN,
                      LS_OPTS(ls_call_opts, .file = "train.c", .line = 88));
    } else {
        ls_barrier(world, LS_OPTS(ls_call_opts, .file = "train.c", .line = 95));
    }
}

/* Rank 1 keeps quiet about it, so that what is printed is what a peer is told. */
static void not_a_number(ls_group *world) {
    values[17] = own_rank == 1 ? NAN : 0;
    ls_all_reduce(world, floats(1024), LS_SUM,
                  LS_OPTS(ls_call_opts, .file = "train.c", .line = 88));
    if (own_rank == 1) {
        ls_error_clear();
    }
}

/* Rank 2 never comes, so the library never gets to compare the other two. */
static void unseen_difference(ls_group *world) {
    if (own_rank == 2) {
        linger(NULL);
    }
    ls_all_reduce(world, floats(4), own_rank == 0 ? LS_SUM : LS_MAX, NULL);
}

/* ---- A rank that goes away, or does not come ---- */

static void killed(ls_group *world) {
    steps_with_a_straggler(world, 2);
    if (own_rank == 1) {
        raise(SIGKILL);
    }
    step(world, 3);
}

static void exits(ls_group *world) {
    steps(world, own_rank == 1 ? 2 : 3);
}

static void fails(ls_group *world) {
    steps(world, 2);
    if (own_rank == 1) {
        ls_error_set(LS_ERR_SYSTEM, "cannot read shard-1.bin");
    }
    step(world, 3);
    /* So that it is a peer that reports first. */
    if (own_rank == 1) {
        wait_until_gone(pid_in("pid0"));
    }
}

static void sleeps(ls_group *world) {
    steps(world, 2);
    if (own_rank == 1) {
        linger(NULL);
    }
    step(world, 3);
}

static void stops(ls_group *world) {
    steps(world, 2);
    if (own_rank == 1) {
        raise(SIGSTOP);
    }
    step(world, 3);
}

/* Only the last call is in a hurry, so a slow start cannot miss the deadline. */
static void overdue(ls_group *world) {
    steps(world, 2);
    if (own_rank == 1) {
        wait_until_gone(pid_in("pid0"));
        return;
    }
    ls_all_reduce(world, floats(1024), LS_SUM,
                  LS_OPTS(ls_call_opts, .label = "step 3", .timeout = 0.3));
}

/* Rank 0 waits for rank 2, which waits for rank 1. */
static void chain(ls_group *world) {
    steps(world, 2);
    if (own_rank == 1) {
        linger(NULL);
    }
    ls_receive(world, floats(16), own_rank == 0 ? 2 : 1, 0, NULL, NULL);
}

/* Rank 1 is killed and rank 2 leaves, while rank 0 is busy with something else. */
static void unnoticed(ls_group *world) {
    steps(world, 2);
    if (own_rank == 0) {
        linger(NULL);
    } else if (own_rank == 1) {
        raise(SIGKILL);
    }
}

static void outlives_failure(ls_group *world) {
    killed(world);
    linger(NULL);
}

/* ---- Cycles ---- */

static bool no_thread_may_call(int thread_id, void *user) {
    (void)thread_id;
    (void)user;
    return false;
}

/* ThreadSanitizer has a thread of its own that sleeps on a timer, which would spoil the proof. */
static void rule_out_other_threads(void) {
    ls_comm_set_hooks(LS_OPTS(ls_comm_hooks, .thread_may_call = no_thread_may_call));
}

static void enter_in_opposite_orders(ls_group *world) {
    ls_group *groups[2] = {ls_group_duplicate(world, "data"), ls_group_duplicate(world, "model")};
    ls_all_reduce(groups[own_rank], floats(1024), LS_SUM, NULL);
    /* Each rank is to find the deadlock itself, before the other's next call can tell it. */
    write_text(own_rank == 0 ? "returned0" : "returned1", "yes");
    wait_for_text(own_rank == 0 ? "returned1" : "returned0", "yes");
    ls_all_reduce(groups[1 - own_rank], floats(1024), LS_SUM, NULL);
    ls_group_destroy(groups[0]);
    ls_group_destroy(groups[1]);
}

static void unprovable(ls_group *world) {
    pthread_t thread;
    if (own_rank == 1 && pthread_create(&thread, NULL, linger, NULL) == 0) {
        pthread_detach(thread);
    }
    enter_in_opposite_orders(world);
}

static void deadlock(ls_group *world) {
    rule_out_other_threads();
    enter_in_opposite_orders(world);
}

static void tags(ls_group *world) {
    rule_out_other_threads();
    if (own_rank == 0) {
        ls_send(world, floats(16), 1, 7, NULL);
    } else {
        ls_receive(world, floats(16), 0, 8, NULL, NULL);
    }
}

/* ---- The rest ---- */

static void forks(ls_group *world) {
    pid_t child = own_rank == 0 ? fork() : -1;
    if (child == 0) {
        step(world, 1);
        _exit(ls_error_report(stderr));
    }
    if (child > 0) {
        wait_for_child(child);
    }
    step(world, 1);
}

static void wild_label(ls_group *world) {
    if (own_rank == 1) {
        linger(NULL);
    }
    ls_barrier(world, LS_OPTS(ls_call_opts, .label = "\033[2J\n\xc2\x9b\xff\xed\xa0\x80 é\"\\"));
}

/* Rank 1 is late for each of 20 steps, and rank 0 has two
 * receives open throughout. */
static void on_request(ls_group *world) {
    static float inbox[2];
    ls_work *works[2] = {NULL, NULL};
    for (int tag = 0; own_rank == 0 && tag < 2; tag++) {
        ls_receive(world, ls_buffer_of(&inbox[tag], LS_FLOAT32, 1), 1, tag, NULL,
                   LS_OPTS(ls_call_opts, .work = &works[tag]));
    }
    steps_with_a_straggler(world, 20);
    for (int tag = 0; tag < 2; tag++) {
        if (own_rank == 1) {
            ls_send(world, floats(1), 0, tag, NULL);
        }
        ls_work_destroy(works[tag]);
    }
    ls_recorder_dump(NULL);
}

/* A healthy job, whose ranks each keep two receives open. It goes on until it is ended. */
static void busy(ls_group *world) {
    static float inbox[2];
    for (int tag = 0; tag < 2; tag++) {
        ls_work *work = NULL;
        ls_receive(world, ls_buffer_of(&inbox[tag], LS_FLOAT32, 1), LS_ANY_SOURCE, tag, NULL,
                   LS_OPTS(ls_call_opts, .work = &work));
        ls_work_detach(work);
    }
    for (double start = ls__now(); ls_ok() && ls__now() - start < 300;) {
        step(world, 1);
    }
}

static void over_limit(ls_group *world) {
    steps(world, 100);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, 10000});
    ls_barrier(world, LS_OPTS(ls_call_opts, .label = own_rank == 0 ? "this" : "that"));
    if (ls_error_code() == LS_ERR_MISMATCH) {
        ls_error_clear();
        ls_recorder_dump(NULL);
    }
}

static const struct {
    const char *name;
    void (*body)(ls_group *world);
} mishaps[] = {
    {"shapes", shapes},
    {"splits", splits},
    {"coalesced", coalesced},
    {"message", message},
    {"sites", sites},
    {"nan", not_a_number},
    {"unseen-difference", unseen_difference},
    {"killed", killed},
    {"exits", exits},
    {"fails", fails},
    {"sleeps", sleeps},
    {"stops", stops},
    {"overdue", overdue},
    {"chain", chain},
    {"unnoticed", unnoticed},
    {"outlives-failure", outlives_failure},
    {"deadlock", deadlock},
    {"unprovable", unprovable},
    {"tags", tags},
    {"forks", forks},
    {"wild-label", wild_label},
    {"on-request", on_request},
    {"busy", busy},
    {"over-limit", over_limit},
    {"never-joins", exits},
};

int run_mishap(const char *name) {
    const char *rank = getenv("RANK");
    own_rank = rank == NULL ? 0 : (int)strtol(rank, NULL, 10);
    if (own_rank == 1 && strcmp(name, "never-joins") == 0) {
        linger(NULL);
    }
    ls_group *world = ls_group_from_env(NULL);
    char path[32];
    char pid[32];
    snprintf(path, sizeof path, "pid%d", own_rank);
    snprintf(pid, sizeof pid, "%d\n", (int)getpid());
    write_text(path, pid);
    for (size_t i = 0; i < COUNT(mishaps); i++) {
        if (strcmp(mishaps[i].name, name) == 0) {
            mishaps[i].body(world);
        }
    }
    ls_group_destroy(world);
    return ls_error_report(stderr);
}

/* ---- From outside ---- */

static pid_t running_launcher;

void prepare_for_mishaps(void) {
    static const char *const settings[] = {"LOCKSTEP_DEBUG",      "TORCH_DISTRIBUTED_DEBUG",
                                           "LOCKSTEP_NOTE_EVERY", "LOCKSTEP_RECORDS",
                                           "LOCKSTEP_TIMEOUT",    "LOCKSTEP_TRACE_DIR"};
    for (size_t i = 0; i < COUNT(settings); i++) {
        unsetenv(settings[i]);
    }
    name_self();
}

pid_t start_mishap(const char *variables, int ranks, const char *name) {
    remove("job.txt");
    remove("pid0");
    remove("returned0");
    remove("returned1");
    running_launcher = start_command("exec env LOCKSTEP_TRACE_DIR=dumps %s $lockstep run -n %d "
                                     "--grace 0.1 --failure-grace 300 $self %s >job.txt 2>&1",
                                     variables, ranks, name);
    /* By now the shell has let go of the files that the next command writes. */
    wait_for_text("job.txt", "");
    return running_launcher;
}

int finish_mishap(const char *variables, int ranks, const char *name) {
    int status = wait_for_child(start_mishap(variables, ranks, name));
    running_launcher = 0;
    return status;
}

void end_mishap(pid_t launcher) {
    kill(launcher, SIGTERM);
    wait_for_child(launcher);
    running_launcher = 0;
}

int leave_mishap(void **state) {
    if (running_launcher != 0) {
        end_mishap(running_launcher);
    }
    return leave_test(state);
}

pid_t pid_of_mishap_rank(int rank) {
    char path[32];
    snprintf(path, sizeof path, "pid%d", rank);
    return pid_in(path);
}

command_result await_status(pid_t pid, const char *fragment) {
    double start = ls__now();
    command_result result;
    do {
        ls__sleep(0.02);
        result = run_command("$lockstep status %d", (int)pid);
    } while (strstr(result.out, fragment) == NULL && ls__now() - start < 60);
    expect_contains(result.out, fragment);
    expect_status(&result, 0);
    return result;
}
