#include "support/events.h"

static char events[128];

void note(void *letter) {
    size_t length = strlen(events);
    assert_true(length + 1 < sizeof events);
    events[length] = *(const char *)letter;
    events[length + 1] = '\0';
}

ls_tensor *note_grad(ls_tensor *grad, void *letter) {
    (void)grad;
    note(letter);
    return NULL;
}

void note_stored(ls_tensor *grad, void *letter) {
    (void)grad;
    note(letter);
}

void note_node(const ls_node_grads *grads, void *letter) {
    (void)grads;
    note(letter);
}

void expect_events(const char *expected) {
    char seen[sizeof events];
    memcpy(seen, events, sizeof seen);
    events[0] = '\0';
    assert_string_equal(seen, expected);
}

ls_tensor *times_ten(ls_tensor *grad, void *user) {
    (void)user;
    return ls_scale(grad, 10);
}

ls_tensor *grad_of(ls_tensor *root, ls_tensor *input, const ls_grad_opts *opts) {
    ls_tensor *grad = NULL;
    ls_grad(root, 1, &input, &grad, opts);
    return grad;
}

ls_tensor *derivative(ls_tensor *root, ls_tensor *input) {
    return grad_of(ls_sum(root, NULL), input, LS_OPTS(ls_grad_opts, .create_graph = true));
}
