/* Conformance: asynchronous calls, callbacks, coalescing scopes and threads. */
#include <pthread.h>

#include "base/clock.h"
#include "support/ranks.h"
#include "support/trial.h"

static ls_work *start_sum(ls_group *group, int64_t *value) {
    ls_work *work = NULL;
    ls_all_reduce(group, ls_buffer_of(value, LS_INT64, 1), LS_SUM,
                  LS_OPTS(ls_call_opts, .work = &work));
    return work;
}

static void finish(ls_work *work) {
    ls_work_wait(work);
    ls_work_destroy(work);
}

static void asynchronous_call_returns_before_its_peers_arrive(ls_group *world) {
    ls_group *other = ls_group_duplicate(world, "other");
    int32_t value = 1;
    ls_work *work = NULL;
    if (ls_group_rank(world) == 0) {
        ls_all_reduce(world, ls_buffer_of(&value, LS_INT32, 1), LS_SUM,
                      LS_OPTS(ls_call_opts, .work = &work));
        assert_false(ls_work_wait_for(work, 0.03));
        ls_barrier(other, NULL);
        ls_work_wait(work);
        assert_true(ls_work_is_done(work));
        ls_work_destroy(work);
    } else {
        ls_barrier(other, NULL);
        ls_all_reduce(world, ls_buffer_of(&value, LS_INT32, 1), LS_SUM, NULL);
    }
    assert_int_equal(value, 2);
    ls_group_destroy(other);
}

static void calls_run_in_order_and_handles_outlive_their_group(ls_group *world) {
    ls_group *group = ls_group_duplicate(world, "brief");
    int64_t value = 1;
    ls_work *works[10];
    for (size_t i = 0; i < COUNT(works); i++) {
        ls_all_reduce(group, ls_buffer_of(&value, LS_INT64, 1), LS_SUM,
                      LS_OPTS(ls_call_opts, .work = &works[i]));
    }
    ls_all_reduce(group, ls_buffer_of(&value, LS_INT64, 1), LS_SUM, NULL);
    assert_int_equal(value, 177147);
    ls_group_destroy(group);
    for (size_t i = 0; i < COUNT(works); i++) {
        assert_int_equal(ls_work_wait(works[i]), LS_OK);
        ls_work_destroy(works[i]);
    }
}

typedef struct chain {
    ls_group *group;
    int64_t value;
    int links_left;
} chain;

static void sum_twice_more(ls_work *finished, void *user) {
    chain *c = user;
    assert_true(ls_work_is_done(finished));
    finish(start_sum(c->group, &c->value));
    ls_all_reduce(c->group, ls_buffer_of(&c->value, LS_INT64, 1), LS_SUM, NULL);
}

/* On one rank the call is over before its callback is attached, and on the others long after. */
static void callbacks_start_collectives_in_an_order_that_timing_cannot_change(ls_group *world) {
    chain c = {world, 1};
    float later[3] = {1, 1, 1};
    ls_work *first = start_sum(world, &c.value);
    if (ls_group_rank(world) == 0) {
        ls_work_wait(first);
        ls__sleep(0.05);
    }
    ls_work *callback = ls_work_then(first, sum_twice_more, &c);
    ls_all_reduce(world, ls_buffer_of(later, LS_FLOAT32, 3), LS_SUM, NULL);
    finish(callback);
    finish(first);
    assert_int_equal(c.value, 27);
    expect_near(later[2], 3, 0);
}

static void extend_chain(ls_work *finished, void *user) {
    chain *c = user;
    if (c->links_left-- > 0) {
        c->value++;
        ls_work_detach(ls_work_then(finished, extend_chain, c));
    } else {
        ls_error_set(LS_ERR_NUMERIC, "the end of the chain");
    }
}

static void long_chain_of_callbacks_needs_no_stack_and_keeps_its_error(ls_group *world) {
    chain c = {world, 0, 100000};
    ls_work *first = start_sum(world, &c.value);
    finish(ls_work_then(first, extend_chain, &c));
    expect_error(LS_ERR_NUMERIC, "the end of the chain");
    assert_int_equal(c.value, 100000);
    ls_work_destroy(first);
}

static void note_status(ls_work *finished, void *status) {
    *(ls_status *)status = ls_work_wait(finished);
    ls_error_clear();
}

static void callback_runs_after_a_failure_and_passes_it_on(ls_group *world) {
    ls_group *group = ls_group_duplicate(world, "brief");
    ls_work *work = NULL;
    ls_status status = LS_OK;
    ls_barrier(group, LS_OPTS(ls_call_opts, .label = ls_group_rank(world) == 0 ? "a" : "b",
                              .work = &work));
    finish(ls_work_then(work, note_status, &status));
    expect_error(LS_ERR_MISMATCH, "different label");
    assert_int_equal(status, LS_ERR_MISMATCH);
    ls_group_destroy(group);
    status = LS_OK;
    finish(ls_work_then(work, note_status, &status));
    expect_error(LS_ERR_MISMATCH, "different label");
    assert_int_equal(status, LS_ERR_MISMATCH);
    ls_work_destroy(work);
}

static void wait_for_later_work(ls_work *finished, void *later) {
    (void)finished;
    while (*(ls_work * _Atomic *)later == NULL) {
        ls__sleep(0.001);
    }
    ls_work_wait(*(ls_work * _Atomic *)later);
}

static void callback_that_waits_for_what_is_behind_it_is_refused(ls_group *world) {
    int64_t values[2] = {1, 1};
    ls_work *_Atomic later = NULL;
    ls_work *first = start_sum(world, &values[0]);
    ls_work *callback = ls_work_then(first, wait_for_later_work, (void *)&later);
    later = start_sum(world, &values[1]);
    finish(callback);
    expect_error(LS_ERR_STATE, "queued behind it");
    finish(later);
    finish(first);
}

static pthread_barrier_t both_running;

static void call_on_other_group(ls_work *finished, void *other) {
    (void)finished;
    pthread_barrier_wait(&both_running);
    ls_barrier(other, NULL);
}

static void callbacks_that_need_each_others_groups_are_a_deadlock(ls_group *world) {
    ls_group *groups[] = {world, ls_group_duplicate(world, "other")};
    int64_t values[2] = {0};
    ls_work *callbacks[2];
    pthread_barrier_init(&both_running, NULL, 2);
    for (int i = 0; i < 2; i++) {
        ls_work *work = start_sum(groups[i], &values[i]);
        callbacks[i] = ls_work_then(work, call_on_other_group, groups[1 - i]);
        ls_work_detach(work);
    }
    finish(callbacks[0]);
    finish(callbacks[1]);
    expect_error(LS_ERR_DEADLOCK, "callbacks of two groups");
    ls_group_destroy(groups[1]);
}

static void scope_runs_mixed_calls_as_one(ls_group *world) {
    trial trials[2 * TRIAL_KINDS];
    for (int is_async = 0; is_async < 2; is_async++) {
        ls_coalesce_begin(world);
        for (size_t i = 0; i < COUNT(trials); i++) {
            /* Then a run of all-reduces, too long for one pack and with a change of reduction. */
            trial_kind kind = i < TRIAL_KINDS ? (trial_kind)i : ALL_REDUCE;
            trials[i] =
                (trial){kind, LS_FLOAT32, i == 20 ? LS_MAX : LS_MEAN, 1, 1500 + (int64_t)i, i};
            trial_prepare(&trials[i], world);
            trial_call(&trials[i], NULL);
        }
        ls_work *work = NULL;
        ls_coalesce_end(world, LS_OPTS(ls_call_opts, .work = is_async ? &work : NULL));
        ls_work_destroy(work);
        assert_int_equal(ls_group_count(world, LS_COUNT_COLLECTIVES), 1 + is_async);
        for (size_t i = 0; i < COUNT(trials); i++) {
            trial_expect_result(&trials[i]);
        }
    }
}

/* The scope's second call is `second`, and the first must not have run. */
static void fail_scope(ls_group *world, trial second) {
    trial first = {ALL_REDUCE, LS_FLOAT32, LS_SUM, 0, 4};
    trial_prepare(&first, world);
    trial_prepare(&second, world);
    ls_coalesce_begin(world);
    trial_call(&first, NULL);
    if (second.count > 0) {
        trial_call(&second, NULL);
    }
    ls_coalesce_end(world, NULL);
    trial_expect_untouched(&first);
    trial_expect_untouched(&second);
}

static void contents_of_a_scope_are_checked_before_any_runs(ls_group *world) {
    bool is_odd = ls_group_rank(world) == 2;
    fail_scope(world, (trial){ALL_REDUCE, LS_FLOAT32, is_odd ? LS_MAX : LS_SUM, 0, 4});
    expect_same_error_everywhere(world);
    expect_contains(ls_error_message(), "disagree on call 1, in number 2 of 2 coalesced calls:");
    expect_error(LS_ERR_MISMATCH, "rank 2: all_reduce(float32 [4], max)  <- different reduction");
    fail_scope(world, (trial){ALL_TO_ALL_LIST, LS_FLOAT32, .count = is_odd ? 40 : 8});
    expect_error(LS_ERR_MISMATCH, ", which expects [");
    fail_scope(world, (trial){ALL_REDUCE, LS_FLOAT32, .count = is_odd ? 0 : 4});
    expect_error(LS_ERR_MISMATCH, "rank 2: coalesced(1 calls)  <- different size");
    fail_scope(world, (trial){BROADCAST, LS_FLOAT32, .root = is_odd ? 9 : 0, .count = 4});
    expect_error(is_odd ? LS_ERR_ARGUMENT : LS_ERR_MISMATCH, "the root must be from 0 to 2, not 9");
    expect_usable(world);
}

static void scopes_refuse_what_they_cannot_hold(ls_group *world) {
    ls_coalesce_begin(world);
    ls_coalesce_begin(world);
    expect_error(LS_ERR_STATE, "still open");
    assert_null(ls_group_duplicate(world, "inner"));
    expect_error(LS_ERR_STATE, "group_duplicate cannot be coalesced");
    ls_coalesce_end(world, NULL);
    expect_error(LS_ERR_STATE, "group_duplicate cannot be coalesced");
    ls_coalesce_end(world, NULL);
    expect_error(LS_ERR_STATE, "no scope on group");
    int64_t value = 1;
    ls_coalesce_begin(world);
    ls_all_reduce(world, ls_buffer_of(&value, LS_INT64, 1), LS_SUM, NULL);
    ls_all_reduce(world, ls_buffer_of(&value, LS_INT64, 1), LS_SUM, NULL);
    ls_coalesce_end(world, NULL);
    expect_error(LS_ERR_ARGUMENT, "the buffers of calls 1 and 2 of the scope overlap");
    expect_usable(world);
}

static void *reduce_many(void *group) {
    for (uint64_t round = 0; round < 20 && ls_group_rank(group) >= 0; round++) {
        trial trials[8];
        ls_work *works[COUNT(trials)];
        for (size_t i = 0; i < COUNT(trials); i++) {
            trials[i] = (trial){ALL_REDUCE, LS_INT32, LS_SUM, 0, 1 << 2 * i % 13, round * 8 + i};
            trial_prepare(&trials[i], group);
            trial_call(&trials[i], LS_OPTS(ls_call_opts, .work = &works[i]));
        }
        for (size_t i = 0; i < COUNT(trials); i++) {
            finish(works[i]);
            expect_ok();
            trial_expect_result(&trials[i]);
        }
    }
    ls_group_destroy(group);
    return NULL;
}

static void two_threads_reduce_on_two_overlapping_groups(ls_group *world) {
    ls_group *left = ls_group_subset(world, (int[]){0, 1, 2}, 3, NULL);
    ls_group *right = ls_group_subset(world, (int[]){3, 2, 1}, 3, NULL);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, reduce_many, right), 0);
    reduce_many(left);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(2, asynchronous_call_returns_before_its_peers_arrive),
        ON_RANKS(3, calls_run_in_order_and_handles_outlive_their_group),
        ON_RANKS(3, callbacks_start_collectives_in_an_order_that_timing_cannot_change),
        ON_RANKS(1, long_chain_of_callbacks_needs_no_stack_and_keeps_its_error),
        ON_RANKS(3, callback_runs_after_a_failure_and_passes_it_on),
        ON_RANKS(3, callback_that_waits_for_what_is_behind_it_is_refused),
        ON_RANKS(1, callbacks_that_need_each_others_groups_are_a_deadlock),
        ON_RANKS(2, scope_runs_mixed_calls_as_one),
        ON_RANKS(4, scope_runs_mixed_calls_as_one),
        ON_RANKS(3, contents_of_a_scope_are_checked_before_any_runs),
        ON_RANKS(3, scopes_refuse_what_they_cannot_hold),
        ON_RANKS(4, two_threads_reduce_on_two_overlapping_groups),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
