#ifndef LS_MODELS_GPT2_H
#define LS_MODELS_GPT2_H

#include <lockstep/models.h>

/* False, with an error, unless ls_gpt2 can build this. */
bool ls__gpt2_check(const ls_gpt2_opts *opts);

/* Doubles, since these are asked of models far too large to build. */
double ls__gpt2_parameter_count(const ls_gpt2_opts *opts);

/* Roughly the most floats that a forward and backward pass holds at once, for each token. */
double ls__gpt2_activations_per_token(const ls_gpt2_opts *opts);

/* What a GPT-2, wrapped or not, was built from. NULL, with an error, for any other module. */
const ls_gpt2_opts *ls__gpt2_opts_of(const char *op, ls_module *model);

#endif
