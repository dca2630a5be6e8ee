#include <lockstep/optim.h>

#include <math.h>

#include "base/options.h"

double ls_cosine_lr(int64_t step, int64_t steps, double lr, const ls_cosine_opts *given) {
    ls_cosine_opts opts = LS_DEFAULTS(ls_cosine_opts);
    if (!ls__options_read("cosine_lr", &opts, given) ||
        !ls__option_in_range("cosine_lr", "the step", (double)step, 0, INFINITY) ||
        !ls__option_in_range("cosine_lr", "warmup", (double)opts.warmup, 0, INFINITY) ||
        !ls__option_in_range("cosine_lr", "lr", lr, 0, INFINITY) ||
        !ls__option_in_range("cosine_lr", "min_lr", opts.min_lr, 0, lr)) {
        return NAN;
    }
    if (step < opts.warmup) {
        return lr * ((double)step + 1) / ((double)opts.warmup + 1);
    }
    if (step >= steps) {
        return opts.min_lr;
    }
    double progress = (double)(step - opts.warmup) / (double)(steps - opts.warmup);
    return opts.min_lr + (lr - opts.min_lr) * (1 + cos(M_PI * progress)) / 2;
}
