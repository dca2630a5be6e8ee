/* A function that runs a second time gives the same values only if all that it reads is as it was.
 * Versions cover just the tensors that nodes save, which leaves out a bias, say. So a second run
 * watches the inputs of every op for one that was written between the runs. */
#ifndef LS_AUTOGRAD_READS_H
#define LS_AUTOGRAD_READS_H

#include "autograd/context.h"
#include "tensor/tensor.h"

typedef struct ls__read_watch {
    /* The eras of writes that began as the first run ended, and as the second began. */
    uint64_t first_era;
    uint64_t end_era;
    /* The function's own inputs. They have their own check, and unpacking may write to them. */
    ls_tensor *const *exempt;
    size_t exempt_count;
    /* The first such read. `reader` is empty until there is one. */
    char reader[64];
    ls__phrase tensor;
} ls__read_watch;

/* Tells the watch what `op` reads. An input may be NULL. */
void ls__note_reads(ls__read_watch *watch, const char *op, int count, ls_tensor *const *inputs);

/* The same for one tensor, if this thread has a watch. Recording an op does it for the inputs that
 * may have gradients, which leaves masks, ids and the ops that never record. */
static inline void ls__note_read(const char *op, ls_tensor *tensor) {
    if (ls__this_thread.read_watch != NULL) {
        ls__note_reads(ls__this_thread.read_watch, op, 1, &tensor);
    }
}

#endif
