#include <lockstep/lockstep.h>

#include <math.h>
#include <signal.h>

#include "commands.h"
#include "flags.h"
#include "job.h"
#include "progress.h"
#include "sample.h"
#include "terminal.h"

typedef struct settings {
    ls_train_opts run;
    ls_gpt2_opts model;
    int64_t ranks;   /* 0 joins those that a launcher started, if any */
    int64_t threads; /* 0 for the default */
    bool no_bind;
    int64_t seed;
    int64_t sample_tokens; /* -1 for the default */
} settings;

/* Returns false if the command is over, with `*status`. */
static bool read_settings(settings *s, int argc, char **argv, int *status) {
    ls_train_opts *run = &s->run;
    ls_gpt2_opts *model = &s->model;
    const flag flags[] = {
        {"--data", "FILE", "the text to learn, read as bytes", .text = &run->data,
         .is_required = true},
        {"--out", "DIR", "the folder for the model; it must not hold one", .text = &run->out,
         .default_help = "runs/1, runs/2, ..."},
        {"--ranks", "N", "processes that share each batch", .integer = &s->ranks, .least = 1,
         .most = 256, .alias = "-n", .default_help = "1"},
        {"--threads", "N", "threads in each rank", .integer = &s->threads, .least = 1, .most = 1024,
         .default_help = "the cores, shared among the ranks"},
        {"--no-bind", NULL, "let every rank run on any core", .on = &s->no_bind},
        {"--layers", "L", "transformer blocks", .integer = &model->layers, .least = 1,
         .most = 4096},
        {"--heads", "H", "attention heads; they must divide the width", .integer = &model->heads,
         .least = 1, .most = 1 << 20},
        {"--width", "C", "the size of an embedding", .integer = &model->width, .least = 1,
         .most = 1 << 20},
        {"--vocab", "V", "token ids; the data uses the first 256", .integer = &model->vocab,
         .least = 256, .most = 1 << 24},
        {"--context", "T", "tokens in a sequence", .integer = &model->context, .least = 1,
         .most = 1 << 24},
        {"--batch", "B", "sequences in a step, over all ranks", .integer = &run->batch, .least = 1,
         .most = INT32_MAX},
        {"--accumulate", "K", "cut each rank's share into K parts, to save memory",
         .integer = &run->accumulate, .least = 1, .most = INT32_MAX},
        {"--steps", "S", "optimizer steps", .integer = &run->steps, .least = 1, .most = INT32_MAX},
        {"--lr", "X", "the peak learning rate", .real = &run->lr},
        {"--min-lr", "X", "the rate that the cosine ends at", .real = &run->min_lr,
         .default_help = "a tenth of --lr"},
        {"--warmup", "S", "steps in which the rate rises to its peak", .integer = &run->warmup},
        {"--beta2", "X", "AdamW's decay of squared gradients", .real = &run->beta2, .most = 1,
         .excludes_most = true},
        {"--weight-decay", "X", "applied to matrices only", .real = &run->weight_decay},
        {"--clip", "X", "the largest gradient norm; 0 turns clipping off", .real = &run->clip},
        {"--dropout", "X", "the probability of dropping an activation", .real = &model->dropout,
         .most = 1, .excludes_most = true},
        {"--seed", "N", "fixes the weights, batches, dropout and sample", .integer = &s->seed},
        {"--val-fraction", "X", "the end of the data to hold out; 0 skips validation",
         .real = &run->val_fraction, .most = 1, .excludes_most = true},
        {"--log", "FILE", "write a line of JSON for each step", .text = &run->log},
        {"--sample-tokens", "N", "the length of the closing sample", .integer = &s->sample_tokens,
         .most = 1 << 24, .default_help = "256; less for large models"},
    };
    const command_syntax syntax = {
        .name = "train",
        .usage = "--data FILE [FLAGS]",
        .about = "Trains a new GPT-2 over bytes, saves it as a Hugging Face folder, and prints a\n"
                 "sample. The number of ranks changes the speed, and the result only by rounding.",
        .examples = "  lockstep train -n 2 --data book.txt --out model\n"
                    "  lockstep train -n 4 --data book.txt --layers 6 --heads 6 --width 384 \\\n"
                    "      --context 256 --batch 64 --accumulate 4 --dropout 0.2 --log run.jsonl\n",
        .flags = flags,
        .flag_count = sizeof flags / sizeof *flags,
    };
    if (parse_flags(&syntax, argc, argv, status) == 0) {
        return false;
    }
    run->model = model;
    run->seed = (uint64_t)s->seed;
    if (run->out == NULL) {
        run->out = "runs";
        run->numbered_out = true;
    }
    return true;
}

/* Each token of a sample costs a pass over its whole window, so a large model gets a short one. */
static int64_t default_sample_tokens(int64_t parameters, int64_t context) {
    const double affordable_multiplications = 1e11;
    double window = fmin((double)context, 256);
    return (int64_t)fmax(24, fmin(256, affordable_multiplications / (double)parameters / window));
}

static int train_as_rank(settings *s) {
    progress state = {.steps = s->run.steps};
    s->run.on_report = show_progress;
    s->run.user = &state;
    /* So that a limit on file size gives an error that names the file, not a death. */
    signal(SIGXFSZ, SIG_IGN);
    ls_set_threads((int)s->threads);
    ls_scope scope = ls_scope_begin();
    ls_group *world = ls_group_from_env(NULL);
    ls_module *model = ls_train(world, &s->run);
    if (model != NULL && ls_group_rank(world) == 0 && s->sample_tokens != 0) {
        ls_generate_opts opts = LS_DEFAULTS(ls_generate_opts);
        opts.seed = s->run.seed;
        opts.tokens = s->sample_tokens > 0
                          ? s->sample_tokens
                          : default_sample_tokens(state.parameters, s->model.context);
        puts("sample:");
        print_sample(model, ls_byte_tokenizer(), "", opts);
    }
    int status = exit_status_of_error();
    ls_scope_end(scope);
    ls_group_destroy(world);
    return status;
}

int command_train(int argc, char **argv) {
    settings s = {
        .run = LS_DEFAULTS(ls_train_opts), .model = LS_DEFAULTS(ls_gpt2_opts), .sample_tokens = -1};
    int status = EXIT_DONE;
    if (!read_settings(&s, argc, argv, &status)) {
        return status;
    }
    if (is_a_rank(s.ranks)) {
        return train_as_rank(&s);
    }
    ls_launch_opts opts = LS_DEFAULTS(ls_launch_opts);
    opts.threads = (int)s.threads;
    opts.bind = !s.no_bind;
    return run_own_ranks((int)s.ranks, argc, argv, opts);
}
