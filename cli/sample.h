#ifndef LOCKSTEP_CLI_SAMPLE_H
#define LOCKSTEP_CLI_SAMPLE_H

#include <lockstep/train.h>

/* Prints the prompt and then the model's continuation, token by token, on the standard output.
 * An empty prompt starts the model at a fresh line. */
void print_sample(ls_module *model, const ls_tokenizer *tokenizer, const char *prompt,
                  ls_generate_opts opts);

#endif
