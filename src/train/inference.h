/* Running a model with dropout and recording off, and putting both back. */
#ifndef LS_TRAIN_INFERENCE_H
#define LS_TRAIN_INFERENCE_H

#include <lockstep/nn.h>

#include "base/error.h"

typedef struct ls__inference {
    ls_module *model;
    bool was_training;
    bool was_recording;
} ls__inference;

static inline ls__inference ls__inference_begin(ls_module *model) {
    ls__inference before = {model, ls_module_is_training(model), ls_set_grad_enabled(false)};
    ls_module_set_training(model, false);
    return before;
}

/* Works while an error is pending. */
static inline void ls__inference_end(ls__inference before) {
    ls__error error;
    ls__error_take(&error);
    ls_module_set_training(before.model, before.was_training);
    ls_set_grad_enabled(before.was_recording);
    ls__error_restore(&error);
}

#endif
