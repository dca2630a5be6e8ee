/* Stores: what every kind does, and then what is special to views, files and callbacks. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/files.h"
#include "support/process.h"

#define KEYS(...) COUNT(((const char *[]){__VA_ARGS__})), ((const char *[]){__VA_ARGS__})
#define BRIEFLY LS_OPTS(ls_store_wait_opts, .timeout = 0.01)

static ls_status set_text(ls_store *store, const char *key, const char *text) {
    return ls_store_set(store, key, text, strlen(text));
}

static void expect_stored(ls_store *store, const char *key, const char *text) {
    size_t size = 0;
    char *value = ls_store_get(store, key, &size, BRIEFLY);
    expect_ok();
    assert_string_equal(value, text);
    assert_int_equal(size, strlen(text));
    free(value);
}

/* `joined` has a space after each key. */
static void expect_keys(ls_store *store, const char *joined) {
    size_t count = 0;
    char **keys = ls_store_list(store, &count);
    expect_ok();
    char text[256] = "";
    for (size_t i = 0; i < count; i++) {
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s ", keys[i]);
    }
    assert_null(keys[count]);
    assert_string_equal(text, joined);
    assert_int_equal(ls_store_count(store), count);
    free(keys);
}

/* ---- A caller's store, which hands each call on to another store ---- */

static ls_status relay_get(void *user, const char *key, ls_store_reply *reply) {
    if (ls_store_check(user, 1, &key)) {
        size_t size = 0;
        void *value = ls_store_get(user, key, &size, NULL);
        ls_store_answer(reply, value, size);
        free(value);
    }
    return ls_error_code();
}

static ls_status relay_set(void *user, const char *key, const void *value, size_t size) {
    return ls_store_set(user, key, value, size);
}

static ls_status relay_append(void *user, const char *key, const void *value, size_t size) {
    return ls_store_append(user, key, value, size);
}

static ls_status relay_add(void *user, const char *key, int64_t amount, int64_t *total) {
    *total = ls_store_add(user, key, amount);
    return ls_error_code();
}

static ls_status relay_compare_set(void *user, const char *key, const void *expected,
                                   size_t expected_size, const void *desired, size_t desired_size,
                                   bool *stored, ls_store_reply *reply) {
    void *held = NULL;
    size_t size = 0;
    *stored = ls_store_compare_set(user, key, expected, expected_size, desired, desired_size, &held,
                                   &size);
    if (held != NULL) {
        ls_store_answer(reply, held, size);
    }
    free(held);
    return ls_error_code();
}

static ls_status relay_remove(void *user, const char *key, bool *existed) {
    *existed = ls_store_delete(user, key);
    return ls_error_code();
}

static ls_status relay_list_backwards(void *user, ls_store_reply *reply) {
    size_t count = 0;
    char **keys = ls_store_list(user, &count);
    while (count-- > 0) {
        ls_store_answer(reply, keys[count], strlen(keys[count]));
    }
    free(keys);
    return ls_error_code();
}

static void relay_destroy(void *user) {
    ls_store_destroy(user);
}

/* ---- Every kind ---- */

static void on_every_kind(void (*check)(ls_store *store)) {
    ls_store *beneath = ls_store_in_file("beneath");
    set_text(beneath, "viewer", "not under the prefix");
    ls_store *stores[] = {
        ls_store_in_memory(),
        ls_store_in_file("store"),
        ls_store_with_prefix(beneath, "view"),
        ls_store_from_callbacks(LS_OPTS(ls_store_callbacks, .get = relay_get, .set = relay_set,
                                        .append = relay_append, .add = relay_add,
                                        .compare_set = relay_compare_set, .remove = relay_remove,
                                        .list = relay_list_backwards, .destroy = relay_destroy),
                                ls_store_in_memory()),
    };
    ls_store_destroy(beneath);
    for (size_t i = 0; i < COUNT(stores); i++) {
        expect_ok();
        check(stores[i]);
        ls_store_destroy(stores[i]);
    }
}

static void check_set_append_delete(ls_store *store) {
    expect_keys(store, "");
    set_text(store, "b", "a longer first value");
    set_text(store, "b", "second");
    ls_store_append(store, "b", "+", 1);
    ls_store_append(store, "a", "new", 3);
    ls_store_set(store, "empty", NULL, 0);
    expect_stored(store, "a", "new");
    expect_stored(store, "b", "second+");
    expect_stored(store, "empty", "");
    expect_keys(store, "a b empty ");
    assert_true(ls_store_check(store, KEYS("a", "empty")));
    assert_true(ls_store_delete(store, "a"));
    assert_false(ls_store_delete(store, "a"));
    assert_false(ls_store_check(store, KEYS("b", "a")));
    expect_keys(store, "b empty ");
}

static void keys_are_set_extended_listed_and_deleted(void **state) {
    (void)state;
    on_every_kind(check_set_append_delete);
}

static void check_add(ls_store *store) {
    assert_int_equal(ls_store_add(store, "n", 5), 5);
    assert_int_equal(ls_store_add(store, "n", -7), -2);
    expect_stored(store, "n", "-2");
    set_text(store, "n", "10");
    assert_int_equal(ls_store_add(store, "n", 1), 11);
    ls_store_add(store, "n", INT64_MAX);
    expect_error(LS_ERR_ARGUMENT, "overflows");
    expect_stored(store, "n", "11");
    static const char *const not_numbers[] = {"", "ten", "1.5", " 1", "99999999999999999999"};
    for (size_t i = 0; i < COUNT(not_numbers); i++) {
        set_text(store, "n", not_numbers[i]);
        assert_int_equal(ls_store_add(store, "n", 1), 0);
        expect_error(LS_ERR_ARGUMENT, "does not hold a 64-bit number");
        expect_stored(store, "n", not_numbers[i]);
    }
}

static void numbers_are_added_as_decimal_text(void **state) {
    (void)state;
    on_every_kind(check_add);
}

static void expect_swap(ls_store *store, const char *expected, const char *desired, bool stored,
                        const char *afterwards) {
    void *held = NULL;
    assert_int_equal(ls_store_compare_set(store, "k", expected, strlen(expected), desired,
                                          strlen(desired), &held, NULL),
                     stored);
    assert_string_equal(held == NULL ? "(absent)" : held, afterwards);
    free(held);
}

static void check_compare_set(ls_store *store) {
    expect_swap(store, "old", "new", false, "(absent)");
    expect_swap(store, "", "first", true, "first");
    expect_swap(store, "", "first", false, "first");
    expect_swap(store, "firs", "second", false, "first");
    expect_swap(store, "first", "second", true, "second");
    expect_stored(store, "k", "second");
}

static void compare_set_says_whether_it_stored(void **state) {
    (void)state;
    on_every_kind(check_compare_set);
}

static void check_many(ls_store *store) {
    const void *given[] = {"a\0b", "cd"};
    ls_store_set_many(store, KEYS("x", ""), given, (size_t[]){3, 2});
    expect_error(LS_ERR_ARGUMENT, "the key is empty");
    expect_keys(store, "");
    ls_store_set_many(store, KEYS("x", "y"), given, (size_t[]){3, 2});
    void *values[2];
    size_t sizes[2];
    assert_int_equal(ls_store_get_many(store, KEYS("y", "x"), values, sizes, NULL), LS_OK);
    assert_true(sizes[0] == 2 && sizes[1] == 3);
    assert_memory_equal(values[0], "cd", 3);
    assert_memory_equal(values[1], "a\0b", 4);
    free(values[0]);
    free(values[1]);
    ls_store_get_many(store, KEYS("x", "z"), values, sizes, BRIEFLY);
    expect_error(LS_ERR_TIMEOUT, "z\"");
    assert_true(values[0] == NULL && values[1] == NULL);
}

static void several_keys_go_at_a_time(void **state) {
    (void)state;
    on_every_kind(check_many);
}

enum { WRITERS = 4, ROUNDS = 100 };

/* Counts in two ways, and then waits until every writer has finished. */
static void *count_up(void *store) {
    for (int round = 0; round < ROUNDS; round++) {
        ls_store_append(store, "tally", "|", 1);
        if (ls_store_add(store, "count", 1) == WRITERS * ROUNDS) {
            set_text(store, "done", "yes");
        }
    }
    free(ls_store_get(store, "done", NULL, NULL));
    return ls_ok() ? store : NULL;
}

static void expect_full_count(ls_store *store) {
    size_t size = 0;
    free(ls_store_get(store, "tally", &size, BRIEFLY));
    assert_int_equal(size, WRITERS * ROUNDS);
    assert_int_equal(ls_store_add(store, "count", 0), WRITERS * ROUNDS);
}

static void check_threads(ls_store *store) {
    pthread_t threads[WRITERS];
    for (int i = 0; i < WRITERS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, count_up, store), 0);
    }
    for (int i = 0; i < WRITERS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    expect_full_count(store);
}

static void threads_lose_no_change_and_wake_each_other(void **state) {
    (void)state;
    on_every_kind(check_threads);
}

static void deadline_names_the_missing_keys(void **state) {
    (void)state;
    ls_store *store = ls_store_in_memory();
    expect_near(ls_store_timeout(store), 300, 0);
    set_text(store, "job/b", "");
    ls_store_set_timeout(store, 0.02);
    ls_store *view = ls_store_with_prefix(store, "job");
    ls_store_wait(view, KEYS("a", "b", "c"), NULL);
    expect_error(LS_ERR_TIMEOUT, "store_wait: after 0.02 s, nobody has set \"job/a\", \"job/c\"");
    ls_store_wait(store, KEYS("0", "1", "2", "3", "4", "5", "6", "7", "8", "9"), BRIEFLY);
    expect_error(LS_ERR_TIMEOUT, "\"7\" and 2 more");
    assert_null(ls_store_get(view, "a", NULL, BRIEFLY));
    expect_error(LS_ERR_TIMEOUT, "after 0.01 s");
    ls_store_set_timeout(store, 0);
    expect_error(LS_ERR_ARGUMENT, "the timeout must be from 0.001");
    ls_store_destroy(view);
    ls_store_destroy(store);
}

static void limits_are_enforced(void **state) {
    (void)state;
    ls_store *store = ls_store_in_memory();
    ls_store *view = ls_store_with_prefix(store, "p");
    char key[LS_STORE_MAX_KEY + 1] = "";
    memset(key, 'k', LS_STORE_MAX_KEY);
    assert_int_equal(set_text(store, key, "fits"), LS_OK);
    set_text(view, key + 1, "does not");
    expect_error(LS_ERR_ARGUMENT, "has 1025 bytes with its prefix");
    assert_null(ls_store_with_prefix(view, key + 3));
    expect_error(LS_ERR_ARGUMENT, "leave no room");
    char *large = calloc(LS_STORE_MAX_VALUE + 1, 1);
    ls_store_set(store, key, large, LS_STORE_MAX_VALUE + 1);
    expect_error(LS_ERR_ARGUMENT, "the limit is 67108864");
    ls_store_append(store, key, large, LS_STORE_MAX_VALUE - 3);
    expect_error(LS_ERR_ARGUMENT, "would grow to 67108865 bytes");
    free(large);
    ls_store_set(store, key, NULL, 1);
    expect_error(LS_ERR_ARGUMENT, "the value is NULL");
    assert_null(ls_store_get(NULL, key, NULL, NULL));
    set_text(store, key, "while an error is pending");
    expect_error(LS_ERR_ARGUMENT, "store is NULL");
    expect_stored(store, key, "fits");
    ls_store_destroy(view);
    ls_store_destroy(store);
}

static void views_nest(void **state) {
    (void)state;
    ls_store *store = ls_store_in_memory();
    ls_store *outer = ls_store_with_prefix(store, "a");
    ls_store *inner = ls_store_with_prefix(outer, "b");
    set_text(inner, "k", "deep");
    set_text(outer, "k", "shallow");
    expect_stored(store, "a/b/k", "deep");
    expect_keys(store, "a/b/k a/k ");
    expect_keys(outer, "b/k k ");
    ls_store_destroy(store);
    ls_store_destroy(outer);
    expect_keys(inner, "k ");
    ls_store_destroy(inner);
}

static ls_status set_fails_silently(void *user, const char *key, const void *value, size_t size) {
    (void)user;
    (void)key;
    (void)value;
    (void)size;
    return LS_ERR_SYSTEM;
}

static void callbacks_may_be_missing_or_fail(void **state) {
    (void)state;
    assert_null(ls_store_from_callbacks(LS_OPTS(ls_store_callbacks, .get = relay_get), NULL));
    expect_error(LS_ERR_ARGUMENT, "get and set are required");
    ls_store *beneath = ls_store_in_memory();
    set_text(beneath, "k", "v");
    /* A table that ends early, as from a program that was built against a shorter one. */
    ls_store_callbacks table = {offsetof(ls_store_callbacks, append), relay_get, set_fails_silently,
                                .add = relay_add};
    ls_store *store = ls_store_from_callbacks(&table, beneath);
    expect_stored(store, "k", "v");
    ls_store_add(store, "n", 1);
    expect_error(LS_ERR_UNSUPPORTED, "store_add: this store was given no `add` callback");
    set_text(store, "k", "w");
    expect_error(LS_ERR_SYSTEM, "store_set: the store's callback failed");
    ls_store_destroy(store);
    ls_store_destroy(beneath);
}

/* ---- Files ---- */

/* Half of the children use the handle that they inherit, and half open their own. */
static void processes_lose_no_change_and_wake_each_other(void **state) {
    (void)state;
    ls_store *store = ls_store_in_file("store");
    pid_t children[WRITERS];
    for (int i = 0; i < WRITERS; i++) {
        children[i] = fork();
        if (children[i] == 0) {
            _exit(count_up(i % 2 == 0 ? store : ls_store_in_file("store")) == NULL);
        }
    }
    for (int i = 0; i < WRITERS; i++) {
        assert_int_equal(wait_for_child(children[i]), 0);
    }
    expect_full_count(store);
    ls_store_destroy(store);
}

static struct stat stat_of(const char *path) {
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    return file;
}

static void die(int signal_number) {
    (void)signal_number;
    raise(SIGKILL);
}

/* A limit on file size stops a child's write after `bytes`, and `handler` decides what follows. */
static int write_with_room_for(ls_store *store, off_t bytes, void (*handler)(int)) {
    rlim_t limit = (rlim_t)(stat_of("store").st_size + bytes);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, handler);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit});
        _exit((int)ls_store_set(store, "torn", (char[1000]){0}, 1000));
    }
    int status = wait_for_child(child);
    assert_int_equal(stat_of("store").st_size, limit);
    return status;
}

static void writer_that_dies_or_fails_mid_record_harms_nothing(void **state) {
    (void)state;
    ls_store *store = ls_store_in_file("store");
    set_text(store, "before", "kept");
    assert_int_equal(write_with_room_for(store, 5, die), 128 + SIGKILL);
    assert_int_equal(write_with_room_for(store, 300, die), 128 + SIGKILL);
    assert_int_equal(write_with_room_for(store, 300, SIG_IGN), LS_ERR_SYSTEM);
    set_text(store, "after", "too");
    ls_store_destroy(store);
    store = ls_store_in_file("store");
    expect_keys(store, "after before ");
    expect_stored(store, "after", "too");
    ls_store_destroy(store);
}

static void lock_that_is_never_released_meets_the_deadline(void **state) {
    (void)state;
    ls_store *store = ls_store_in_file("store");
    ls_store_set_timeout(store, 0.01);
    int holder = open("store", O_RDWR);
    assert_int_equal(fcntl(holder, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
    set_text(store, "k", "v");
    expect_error(LS_ERR_TIMEOUT, "was still locked at the deadline");
    close(holder);
    assert_int_equal(set_text(store, "k", "v"), LS_OK);
    ls_store_destroy(store);
}

static void file_is_private_and_survives_a_change_of_folder(void **state) {
    (void)state;
    write_text("empty", "");
    chmod("empty", 0666);
    ls_store_destroy(ls_store_in_file("empty"));
    ls_store *store = ls_store_in_file("new");
    assert_int_equal(stat_of("empty").st_mode & 0777, 0600);
    assert_int_equal(stat_of("new").st_mode & 0777, 0600);
    assert_int_equal(chdir("/"), 0);
    assert_int_equal(ls_store_add(store, "n", 1), 1);
    ls_store_destroy(store);
}

static void expect_file_refused(const void *bytes, size_t size, const char *fragment) {
    write_bytes("wrong", bytes, size);
    write_bytes("copy", bytes, size);
    assert_null(ls_store_in_file("wrong"));
    expect_error(LS_ERR_FORMAT, fragment);
    assert_true(files_are_equal("wrong", "copy"));
}

static void cut_damaged_or_foreign_file_is_refused_and_left_alone(void **state) {
    (void)state;
    ls_store *store = ls_store_in_file("store");
    set_text(store, "a", "one\n");
    ls_store_append(store, "a", "two", 3);
    ls_store_delete(store, "a");
    ls_store_destroy(store);
    size_t size = 0;
    char *bytes = read_file("store", &size);
    for (size_t at = 0; at < size; at++) {
        if (at > 0) {
            expect_file_refused(bytes, at, "has been cut short");
        }
        bytes[at] ^= 1;
        expect_file_refused(bytes, size, at < 16 ? "is not a Lockstep store" : "is damaged");
        bytes[at] ^= 1;
    }
    free(bytes);
    expect_file_refused("notes\n", 6, "is not a Lockstep store");
}

static void path_that_cannot_be_a_store_is_refused(void **state) {
    (void)state;
    assert_null(ls_store_in_file("absent/store"));
    expect_error(LS_ERR_SYSTEM, "cannot open the store absent/store: No such file");
    assert_null(ls_store_in_file("."));
    expect_error(LS_ERR_SYSTEM, "Is a directory");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_null(ls_store_in_file("pipe"));
    expect_error(LS_ERR_ARGUMENT, "not a regular file");
    /* Root can write to any file, but only root can give one away. */
    write_text("theirs", "");
    bool is_given_away = chown("theirs", geteuid() + 1, (gid_t)-1) == 0;
    chmod("theirs", 0444);
    assert_null(ls_store_in_file("theirs"));
    expect_error(LS_ERR_SYSTEM, is_given_away ? "belongs to another user" : "Permission denied");
    assert_int_equal(stat_of("theirs").st_size, 0);
}

static void file_that_is_emptied_removed_or_replaced_is_noticed(void **state) {
    (void)state;
    ls_store *store = ls_store_in_file("store");
    write_text("store", "");
    set_text(store, "k", "v");
    expect_error(LS_ERR_FORMAT, "has been cut short");
    remove("store");
    ls_store_get(store, "k", NULL, NULL);
    expect_error(LS_ERR_SYSTEM, "No such file");
    ls_store_destroy(ls_store_in_file("store"));
    set_text(store, "k", "v");
    expect_error(LS_ERR_FORMAT, "has been replaced");
    ls_store_destroy(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(keys_are_set_extended_listed_and_deleted),
        TEST(numbers_are_added_as_decimal_text),
        TEST(compare_set_says_whether_it_stored),
        TEST(several_keys_go_at_a_time),
        TEST(threads_lose_no_change_and_wake_each_other),
        TEST(deadline_names_the_missing_keys),
        TEST(limits_are_enforced),
        TEST(views_nest),
        TEST(callbacks_may_be_missing_or_fail),
        TEST(processes_lose_no_change_and_wake_each_other),
        TEST(writer_that_dies_or_fails_mid_record_harms_nothing),
        TEST(lock_that_is_never_released_meets_the_deadline),
        TEST(file_is_private_and_survives_a_change_of_folder),
        TEST(cut_damaged_or_foreign_file_is_refused_and_left_alone),
        TEST(path_that_cannot_be_a_store_is_refused),
        TEST(file_that_is_emptied_removed_or_replaced_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
