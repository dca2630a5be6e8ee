#include "launch/variables.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/env.h"

enum { MOST_JOB_VARIABLES = 32 };

typedef struct list {
    char **items;
    size_t count;
} list;

static void set_text(list *variables, const char *name, const char *value) {
    char *assignment = ls__format("%s=%s", name, value);
    if (assignment != NULL) {
        variables->items[variables->count++] = assignment;
    }
}

static void set_number(list *variables, const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    set_text(variables, name, text);
}

static void set_unless_set(list *variables, const char *name, const char *value) {
    set_text(variables, name, ls__env_text(name, value));
}

static void set_as_torchrun_does(list *variables, const ls__attempt *attempt, int rank) {
    const ls__job *job = attempt->job;
    set_number(variables, "RANK", rank);
    set_number(variables, "LOCAL_RANK", rank);
    set_number(variables, "ROLE_RANK", rank);
    set_number(variables, "GROUP_RANK", 0);
    set_number(variables, "WORLD_SIZE", job->size);
    set_number(variables, "LOCAL_WORLD_SIZE", job->size);
    set_number(variables, "ROLE_WORLD_SIZE", job->size);
    set_number(variables, "GROUP_WORLD_SIZE", 1);
    set_text(variables, "ROLE_NAME", "default");
    set_text(variables, "MASTER_ADDR", "127.0.0.1");
    set_number(variables, "MASTER_PORT", attempt->port);
    set_number(variables, "TORCHELASTIC_RESTART_COUNT", attempt->number);
    set_number(variables, "TORCHELASTIC_MAX_RESTARTS", job->opts.max_restarts);
    set_text(variables, "TORCHELASTIC_RUN_ID", job->run_id);
    /* We serve no store, so PyTorch's rank 0 does. */
    set_text(variables, "TORCHELASTIC_USE_AGENT_STORE", "False");
    set_unless_set(variables, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    /* torchrun starts `python -u`, so that a rank that is killed has printed all that it said. */
    set_unless_set(variables, "PYTHONUNBUFFERED", "1");
}

static void set_cores(list *variables, const ls__job *job, int rank) {
    char threads[16];
    snprintf(threads, sizeof threads, "%d", job->cores.threads);
    if (job->opts.threads > 0) {
        set_text(variables, "OMP_NUM_THREADS", threads);
    } else {
        set_unless_set(variables, "OMP_NUM_THREADS", threads);
    }
    char binding[2 * LS__CORE_LIST_BYTES] = "";
    if (job->cores.binds) {
        ls__core_list_write(&job->cores.shares[rank], binding);
        size_t length = strlen(binding);
        binding[length] = '/';
        ls__core_list_write(&job->cores.all, binding + length + 1);
    }
    set_text(variables, LS__BINDING_VARIABLE, binding);
}

static bool has_name_of(const list *variables, const char *assignment) {
    size_t length = strcspn(assignment, "=") + 1;
    for (size_t i = 0; i < variables->count; i++) {
        if (strncmp(variables->items[i], assignment, length) == 0) {
            return true;
        }
    }
    return false;
}

char **ls__variables_make(const ls__attempt *attempt, int rank) {
    size_t inherited = 0;
    while (environ != NULL && environ[inherited] != NULL) {
        inherited++;
    }
    list variables = {.items = ls__alloc(MOST_JOB_VARIABLES + inherited + 1, sizeof(char *))};
    if (variables.items == NULL) {
        return NULL;
    }
    set_as_torchrun_does(&variables, attempt, rank);
    set_cores(&variables, attempt->job, rank);
    set_text(&variables, LS__JOB_KEY_VARIABLE, attempt->board->key);
    set_number(&variables, LS__JOB_BOARD_VARIABLE, attempt->board_fd);
    set_unless_set(&variables, "LOCKSTEP_NOTE_EVERY", "10");

    const list ours = variables;
    for (size_t i = 0; i < inherited && ls_ok(); i++) {
        if (!has_name_of(&ours, environ[i])) {
            variables.items[variables.count++] = ls__format("%s", environ[i]);
        }
    }
    if (!ls_ok()) {
        ls__variables_free(variables.items);
        return NULL;
    }
    return variables.items;
}

void ls__variables_free(char **variables) {
    for (size_t i = 0; variables[i] != NULL; i++) {
        free(variables[i]);
    }
    free(variables);
}

/* The socket never listens. It names no address, because PyTorch's store will need the port on all
 * of them. With no TCP at all, a job that needs none should still run. */
int ls__free_port(void) {
    enum { PYTORCH_DEFAULT = 29500 };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return PYTORCH_DEFAULT;
    }
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t length = sizeof address;
    bool is_free = bind(fd, (struct sockaddr *)&address, length) == 0 &&
                   getsockname(fd, (struct sockaddr *)&address, &length) == 0;
    close(fd);
    return is_free ? ntohs(address.sin_port) : PYTORCH_DEFAULT;
}
