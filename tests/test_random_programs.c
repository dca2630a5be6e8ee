/* Conformance: seeded random programs over random subgroups, against a serial model.
 *
 * Every rank draws the same program, and makes the calls of the groups that it is in. Calls are
 * blocking, asynchronous or coalesced, so several groups have work under way at once. */
#include "support/ranks.h"
#include "support/trial.h"

enum { PROGRAMS = 6, GROUPS = 4, STEPS = 60, MOST_PENDING = 6, NO_STEP = -1 };

typedef struct step {
    trial trial;
    ls_work *work;
    bool is_doomed;
} step;

typedef struct program {
    uint64_t state;
    ls_group *groups[GROUPS];
    int sizes[GROUPS];
    step steps[STEPS];
    int settled;
    int mismatches;
} program;

static int draw(program *p, int limit) {
    return (int)((scramble(p->state++) >> 32) * (uint64_t)limit >> 32);
}

static void draw_groups(program *p, ls_group *world) {
    int size = ls_group_size(world);
    for (int g = 0; g < GROUPS; g++) {
        int ranks[TRIAL_MOST_RANKS] = {0};
        for (int rank = 0; rank < size; rank++) {
            int place = draw(p, rank + 1);
            ranks[rank] = ranks[place];
            ranks[place] = rank;
        }
        p->sizes[g] = 2 + draw(p, size - 1);
        p->groups[g] = ls_group_subset(world, ranks, p->sizes[g], NULL);
    }
}

static trial draw_trial(program *p, int size) {
    trial t = {(trial_kind)draw(p, TRIAL_KINDS)};
    t.dtype = (ls_dtype)draw(p, LS_BOOL + 1);
    do {
        t.reduction = (ls_reduction)draw(p, LS_BIT_XOR + 1);
    } while (!reduction_suits(t.reduction, t.dtype));
    t.root = draw(p, size);
    t.count = draw(p, 1 << draw(p, 15));
    t.is_in_place = draw(p, 2) == 1;
    t.seed = p->state;
    return t;
}

/* Changes one thing that this kind of call depends on. */
static void corrupt(trial *t, int choice, int size) {
    if (choice == 0 && trial_has_root(t->kind)) {
        t->root = (t->root + 1) % size;
    } else if (choice == 1 && trial_reduces(t->kind)) {
        t->reduction = t->reduction == LS_MIN ? LS_MAX : LS_MIN;
    } else if (choice == 2 && t->kind < REDUCE_SCATTER_LIST) {
        t->count++;
    } else if (choice == 3) {
        t->kind = (t->kind + 1) % TRIAL_KINDS;
    } else {
        t->dtype = t->dtype == LS_INT32 ? LS_FLOAT32 : LS_INT32;
        t->reduction = LS_SUM;
    }
}

static void judge(program *p, step *s) {
    if (s->is_doomed) {
        expect_error(LS_ERR_MISMATCH, "<- different");
        trial_expect_untouched(&s->trial);
        p->mismatches++;
    } else {
        expect_ok();
        trial_expect_result(&s->trial);
    }
}

static void settle_until(program *p, int end) {
    for (; p->settled < end; p->settled++) {
        step *s = &p->steps[p->settled];
        if (s->work != NULL) {
            ls_work_wait(s->work);
            ls_work_destroy(s->work);
            judge(p, s);
        }
    }
}

static void take_step(program *p, step *s, bool is_doomed) {
    int g = draw(p, GROUPS);
    ls_group *group = p->groups[g];
    *s = (step){draw_trial(p, p->sizes[g]), .is_doomed = is_doomed};
    int odd_rank = draw(p, p->sizes[g]);
    int corruption = draw(p, 5);
    bool is_async = draw(p, 2) == 1;
    bool is_coalesced = draw(p, 4) == 0;
    if (ls_group_rank(group) < 0) {
        return;
    }
    if (is_doomed && ls_group_rank(group) == odd_rank) {
        corrupt(&s->trial, corruption, p->sizes[g]);
    }
    const ls_call_opts *opts = LS_OPTS(ls_call_opts, .work = is_async ? &s->work : NULL);
    trial_prepare(&s->trial, group);
    if (is_coalesced) {
        ls_coalesce_begin(group);
        ls_barrier(group, NULL);
        trial_call(&s->trial, NULL);
        ls_coalesce_end(group, opts);
    } else {
        trial_call(&s->trial, opts);
    }
    if (!is_async) {
        judge(p, s);
    }
}

/* Returns the number of ranks that saw a mismatch. */
static int run_program(ls_group *world, uint64_t seed, bool has_mismatch) {
    static program p;
    p = (program){seed << 32};
    draw_groups(&p, world);
    int doomed = has_mismatch ? draw(&p, STEPS) : NO_STEP;
    for (int i = 0; i < STEPS; i++) {
        take_step(&p, &p.steps[i], i == doomed);
        settle_until(&p, i + 1 - draw(&p, MOST_PENDING));
    }
    settle_until(&p, STEPS);
    for (int g = 0; g < GROUPS; g++) {
        ls_group_destroy(p.groups[g]);
    }
    ls_all_reduce(world, ls_buffer_of(&p.mismatches, LS_INT32, 1), LS_SUM, NULL);
    return p.mismatches;
}

static void random_programs_match_the_serial_model(ls_group *world) {
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        assert_int_equal(run_program(world, seed, false), 0);
    }
}

static void one_injected_mismatch_fails_just_that_call(ls_group *world) {
    for (uint64_t seed = 100; seed < 100 + PROGRAMS; seed++) {
        assert_true(run_program(world, seed, true) >= 2);
    }
}

int main(int argc, char **argv) {
    static const rank_test tests[] = {
        ON_RANKS(4, random_programs_match_the_serial_model),
        ON_RANKS(5, random_programs_match_the_serial_model),
        ON_RANKS(4, one_injected_mismatch_fails_just_that_call),
        ON_RANKS(5, one_injected_mismatch_fails_just_that_call),
    };
    return run_conformance_tests(argc, argv, tests, COUNT(tests));
}
