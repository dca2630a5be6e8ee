/* Conformance: sends and receives. */
#include "support/ranks.h"

static ls_buffer integer(int32_t *value) {
    return ls_buffer_of(value, LS_INT32, 1);
}

static void finish(ls_work *work) {
    ls_work_wait(work);
    ls_work_destroy(work);
}

static void messages_of_any_size_arrive_whole(ls_group *world) {
    enum { LONGEST = LS_TRANSFER_MAX_BYTES / 8 + 3 };
    static const int64_t counts[] = {0, 1, 1000, 40001, LONGEST};
    int64_t *data = calloc(LONGEST + 1, sizeof *data);
    for (size_t n = 0; n < COUNT(counts); n++) {
        bool sends = ls_group_rank(world) == (int)n % 2;
        for (int64_t i = 0; i <= counts[n]; i++) {
            data[i] = sends ? i * 8 + (int64_t)n : -1;
        }
        ls_message message = {sends, ls_buffer_of(data, LS_INT64, counts[n]),
                              1 - ls_group_rank(world)};
        ls_send_receive(world, &message, 1, NULL);
        bool is_right = sends || data[counts[n]] == -1;
        for (int64_t i = 0; i < counts[n]; i++) {
            is_right = is_right && data[i] == i * 8 + (int64_t)n;
        }
        assert_true(is_right);
    }
    free(data);
}

static void receives_take_the_oldest_send_of_their_tag(ls_group *world) {
    int32_t values[] = {10, 20, 11, 21};
    ls_work *works[4] = {NULL};
    for (int i = 0; i < 4 && ls_group_rank(world) == 0; i++) {
        ls_send(world, integer(&values[i]), 1, i % 2, LS_OPTS(ls_call_opts, .work = &works[i]));
    }
    /* The sends go on by themselves while their rank is in a collective. */
    for (int i = 0; i < 4 && ls_group_rank(world) == 1; i++) {
        int32_t value = 0;
        ls_receive(world, integer(&value), 0, i < 2 ? 1 : 0, NULL, NULL);
        assert_int_equal(value, ((int[]){20, 21, 10, 11})[i]);
    }
    ls_barrier(world, NULL);
    for (int i = 0; i < 4 && ls_group_rank(world) == 0; i++) {
        finish(works[i]);
    }
    assert_int_equal(ls_group_count(world, LS_COUNT_MESSAGES), 4);
}

static void receive_from_any_source_names_the_sender(ls_group *world) {
    int32_t value = ls_group_rank(world);
    if (value != 0) {
        ls_send(world, integer(&value), 0, 7, NULL);
        return;
    }
    int seen = 0;
    for (int i = 1; i < ls_group_size(world); i++) {
        int sender = -1;
        ls_work *work = NULL;
        ls_receive(world, integer(&value), LS_ANY_SOURCE, 7, &sender,
                   LS_OPTS(ls_call_opts, .work = i % 2 == 0 ? &work : NULL));
        if (work != NULL) {
            ls_work_wait(work);
            sender = ls_work_source(work);
            ls_work_destroy(work);
        }
        assert_int_equal(sender, value);
        seen |= 1 << value;
    }
    assert_int_equal(seen, 14);
}

static void batch_that_sends_first_on_every_rank_does_not_deadlock(ls_group *world) {
    static int32_t out[200000];
    static int32_t in[COUNT(out)];
    int rank = ls_group_rank(world);
    int size = ls_group_size(world);
    out[COUNT(out) - 1] = rank + 1;
    const ls_message batch[] = {
        {true, ls_buffer_of(out, LS_INT32, COUNT(out)), (rank + 1) % size},
        {false, ls_buffer_of(in, LS_INT32, COUNT(in)), (rank + size - 1) % size},
    };
    ls_send_receive(world, batch, 2, NULL);
    assert_int_equal(in[COUNT(in) - 1], (rank + size - 1) % size + 1);
    assert_int_equal(ls_send_receive(world, NULL, 0, NULL), LS_OK);
}

static void send_that_does_not_fit_fails_both_ends_and_writes_nothing(ls_group *world) {
    int rank = ls_group_rank(world);
    float values[4] = {(float)rank};
    ls_send_receive(
        world, &(ls_message){rank == 0, ls_buffer_of(values, LS_FLOAT32, 4 - rank), 1 - rank, 5}, 1,
        NULL);
    assert_string_equal(ls_error_message(),
                        "a send in group \"world\" does not fit its receive:\n"
                        "  rank 0: send(float32 [4], to 1, tag 5)\n"
                        "  rank 1: receive(float32 [3], from 0, tag 5)  <- different shape");
    expect_error(LS_ERR_MISMATCH, "");
    ls_message message = {rank == 0, ls_buffer_of(values, rank == 0 ? LS_FLOAT32 : LS_INT32, 4),
                          1 - rank};
    ls_send_receive(world, &message, 1, LS_OPTS(ls_call_opts, .label = rank == 0 ? "a" : "b"));
    expect_error(LS_ERR_MISMATCH, "different element type and label");
    expect_near(values[0], rank, 0);
    message.buffer.dtype = LS_FLOAT32;
    ls_send_receive(world, &message, 1, NULL);
    expect_near(values[0], 0, 0);
}

static void invalid_messages_are_refused_by_name(ls_group *world) {
    int32_t value = 0;
    ls_send(world, integer(&value), ls_group_rank(world), 0, NULL);
    expect_error(LS_ERR_ARGUMENT, "a rank cannot wait for itself");
    ls_send(world, integer(&value), LS_ANY_SOURCE, 0, NULL);
    expect_error(LS_ERR_ARGUMENT, "the destination must be from 0 to 1");
    ls_receive(world, integer(&value), LS_ANY_SOURCE, -1, NULL, NULL);
    expect_error(LS_ERR_ARGUMENT, "the tag must be from 0");
    expect_usable(world);
}

static void invalid_batch_does_not_let_its_peer_pair_with_the_next(ls_group *world) {
    int32_t value = 0;
    if (ls_group_rank(world) == 0) {
        ls_send_receive(world,
                        (ls_message[]){{true, integer(&value), 1}, {false, integer(&value), 1}}, 2,
                        NULL);
        expect_error(LS_ERR_ARGUMENT, "message 1 receives into the memory of message 0");
        ls_send(world, integer(&value), 1, 0, NULL);
    } else {
        ls_receive(world, integer(&value), 0, 0, NULL, NULL);
    }
    expect_error(LS_ERR_PEER, "rank 0 failed: send_receive: message 1 receives into");
}

static void destroying_a_group_finishes_its_sends_and_cancels_its_receives(ls_group *world) {
    ls_group *group = ls_group_duplicate(world, "brief");
    int32_t values[] = {ls_group_rank(world), -1};
    if (values[0] == 1) {
        ls_barrier(world, NULL);
        ls_receive(group, integer(&values[0]), 0, 0, NULL, NULL);
        assert_int_equal(values[0], 0);
        ls_barrier(world, NULL);
        ls_group_destroy(group);
        return;
    }
    ls_work *works[2];
    ls_send(group, integer(&values[0]), 1, 0, LS_OPTS(ls_call_opts, .work = &works[0]));
    ls_receive(group, integer(&values[1]), 1, 9, NULL, LS_OPTS(ls_call_opts, .work = &works[1]));
    ls_barrier(world, NULL);
    ls_group_destroy(group);
    ls_barrier(world, NULL);
    finish(works[0]);
    expect_ok();
    finish(works[1]);
    expect_error(LS_ERR_STATE,
                 "was destroyed before receive(int32 [1], from 1, tag 9) was matched");
}

static void send_on(ls_work *finished, void *world) {
    static int32_t reply = 42;
    ls_send(world, integer(&reply), ls_work_source(finished), 2, NULL);
}

static void ignore(ls_work *finished, void *user) {
    (void)finished;
    (void)user;
}

/* The first receive is matched only once the second one's callback has run. */
static void callback_of_a_message_waits_for_no_other_message(ls_group *world) {
    int32_t values[2] = {0};
    if (ls_group_rank(world) == 1) {
        ls_send(world, integer(values), 0, 1, NULL);
        ls_receive(world, integer(values), 0, 2, NULL, NULL);
        ls_send(world, integer(values), 0, 0, NULL);
        return;
    }
    ls_work *callbacks[2];
    for (int tag = 0; tag < 2; tag++) {
        ls_work *work = NULL;
        ls_receive(world, integer(&values[tag]), 1, tag, NULL,
                   LS_OPTS(ls_call_opts, .work = &work));
        callbacks[tag] = ls_work_then(work, tag == 0 ? ignore : send_on, world);
        ls_work_detach(work);
    }
    finish(callbacks[0]);
    finish(callbacks[1]);
    assert_int_equal(values[0], 42);
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(2, messages_of_any_size_arrive_whole),
        ON_RANKS(2, receives_take_the_oldest_send_of_their_tag),
        ON_RANKS(4, receive_from_any_source_names_the_sender),
        ON_RANKS(1, batch_that_sends_first_on_every_rank_does_not_deadlock),
        ON_RANKS(2, batch_that_sends_first_on_every_rank_does_not_deadlock),
        ON_RANKS(4, batch_that_sends_first_on_every_rank_does_not_deadlock),
        ON_RANKS(2, send_that_does_not_fit_fails_both_ends_and_writes_nothing),
        ON_RANKS(2, invalid_messages_are_refused_by_name),
        ON_RANKS(2, invalid_batch_does_not_let_its_peer_pair_with_the_next),
        ON_RANKS(2, destroying_a_group_finishes_its_sends_and_cancels_its_receives),
        ON_RANKS(2, callback_of_a_message_waits_for_no_other_message),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
