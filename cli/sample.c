#include "sample.h"

#include <string.h>

#include "safe_writer.h"

typedef struct token_printer {
    const ls_tokenizer *tokenizer;
    safe_writer writer;
} token_printer;

static void print_token(int64_t id, void *user) {
    token_printer *printer = user;
    size_t length = 0;
    const char *bytes = ls_tokenizer_bytes(printer->tokenizer, id, &length);
    if (bytes == NULL) {
        safe_write_unknown(&printer->writer);
    } else {
        safe_write(&printer->writer, bytes, length);
    }
    fflush(stdout);
}

void print_sample(ls_module *model, const ls_tokenizer *tokenizer, const char *prompt,
                  ls_generate_opts opts) {
    const char *start = *prompt == '\0' ? "\n" : prompt;
    ls_tensor *ids = ls_tokenizer_encode(tokenizer, start, strlen(start));
    if (ids == NULL) {
        return;
    }
    token_printer printer = {tokenizer, {.stream = stdout}};
    safe_write(&printer.writer, prompt, strlen(prompt));
    opts.on_token = print_token;
    opts.user = &printer;
    ls_generate(model, ids, &opts);
    safe_finish(&printer.writer);
    putchar('\n');
    fflush(stdout);
}
