/* A process of another user can neither join a job nor read it. Becoming one takes root. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/process.h"

enum { NOBODY = 65534 };

/* Runs `attempt` in a child of another user, and returns whether it got anywhere. */
static bool stranger_succeeds(bool (*attempt)(const char *argument), const char *argument) {
    pid_t child = fork();
    if (child == 0) {
        _exit(setuid(NOBODY) != 0 ? 2 : attempt(argument));
    }
    int status = wait_for_child(child);
    assert_in_range(status, 0, 1);
    return status == 1;
}

/* Knows the job's key, and says what rank 1 would. */
static bool ask_for_the_segment(const char *key) {
    struct sockaddr_un address = {AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "lockstep/0/%016llx",
                          strtoull(key, NULL, 16));
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    while (connect(fd, (struct sockaddr *)&address, size) != 0) {
        ls__sleep(0.001);
    }
    struct {
        char version[16];
        int rank;
        int size;
    } greeting = {LS_VERSION, 1, 2};
    send(fd, &greeting, sizeof greeting, MSG_NOSIGNAL);
    return recv(fd, &greeting, sizeof greeting, 0) > 0;
}

static bool open_a_descriptor(const char *pid) {
    for (int number = 0; number < 64; number++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%s/fd/%d", pid, number);
        if (open(path, O_RDONLY) >= 0) {
            return true;
        }
    }
    return false;
}

static void *be_rank_0(void *store) {
    ls_group *group = ls_group_from_store(store, 0, 2, NULL);
    ls_barrier(group, NULL);
    ls_group_destroy(group);
    return NULL;
}

static void stranger_gets_no_memory_and_does_not_stop_the_job(void **state) {
    (void)state;
    if (geteuid() != 0) {
        skip();
    }
    ls_store *store = ls_store_in_memory();
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, be_rank_0, store), 0);
    char *key = ls_store_get(store, "lockstep/key", NULL, NULL);
    assert_false(stranger_succeeds(ask_for_the_segment, key));

    ls_group *group = ls_group_from_store(store, 1, 2, NULL);
    char pid[16];
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    assert_false(stranger_succeeds(open_a_descriptor, pid));
    assert_int_equal(ls_barrier(group, NULL), LS_OK);
    pthread_join(thread, NULL);
    ls_group_destroy(group);
    ls_store_destroy(store);
    free(key);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(stranger_gets_no_memory_and_does_not_stop_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
