#include "commands.h"
#include "flags.h"
#include "sample.h"
#include "terminal.h"

int command_generate(int argc, char **argv) {
    const char *folder = NULL;
    const char *prompt = "";
    int64_t seed = 0;
    int64_t threads = 0;
    ls_generate_opts opts = LS_DEFAULTS(ls_generate_opts);
    const flag flags[] = {
        {"--model", "FOLDER", "what `lockstep train` wrote", .text = &folder, .is_required = true},
        {"--prompt", "TEXT", "the text to continue", .text = &prompt, .default_help = "none"},
        {"--tokens", "N", "how many tokens to add", .integer = &opts.tokens, .most = 1 << 24},
        {"--temperature", "X", "higher is bolder; 0 takes the likeliest",
         .real = &opts.temperature},
        {"--seed", "N", "the same seed gives the same text", .integer = &seed},
        {"--threads", "N", "threads to compute with", .integer = &threads, .least = 1, .most = 1024,
         .default_help = "all cores"},
    };
    const command_syntax syntax = {
        .name = "generate",
        .usage = "--model FOLDER [FLAGS]",
        .about = "Prints the prompt and the model's continuation of it. Bytes that are not UTF-8,\n"
                 "or that could control a terminal, appear as U+FFFD.",
        .examples = "  lockstep generate --model runs/1 --prompt \"ROMEO:\" --tokens 500\n"
                    "  lockstep generate --model runs/1 --temperature 0\n",
        .flags = flags,
        .flag_count = sizeof flags / sizeof *flags,
    };
    int status = EXIT_DONE;
    if (parse_flags(&syntax, argc, argv, &status) == 0) {
        return status;
    }
    opts.seed = (uint64_t)seed;
    ls_set_threads((int)threads);
    ls_scope scope = ls_scope_begin();
    const ls_tokenizer *tokenizer = ls_tokenizer_load(folder);
    print_sample(ls_model_load(folder), tokenizer, prompt, opts);
    ls_scope_end(scope);
    return exit_status_of_error();
}
