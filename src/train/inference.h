/* Running a model with dropout and recording off, without disturbing the training around it. */
#ifndef LS_TRAIN_INFERENCE_H
#define LS_TRAIN_INFERENCE_H

#include "nn/module.h"
#include "tensor/random.h"

/* What the thread was set to before. */
typedef struct ls__inference {
    bool was_evaluating;
    bool was_recording;
    ls__random_state random;
} ls__inference;

static inline ls__inference ls__inference_begin(void) {
    return (ls__inference){ls__evaluate_all_modules(true), ls_set_grad_enabled(false),
                           *ls__random()};
}

static inline void ls__inference_end(ls__inference before) {
    ls__evaluate_all_modules(before.was_evaluating);
    ls_set_grad_enabled(before.was_recording);
    *ls__random() = before.random;
}

#endif
