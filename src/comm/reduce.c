#include "comm/reduce.h"

#include <string.h>

#include "base/dtype.h"
#include "base/env.h"
#include "base/host.h"

static void (*reduce_elements)(const ls__reducer *reducer, void *out,
                               int64_t count) = ls__reduce_plain;

/* Memory bounds these loops, so AVX-512 would add nothing. The plain ones use NEON on aarch64. */
#if defined(__x86_64__)
__attribute__((constructor)) static void choose_instruction_set(void) {
    __builtin_cpu_init();
    if (ls__host_has_avx2() && strncmp(ls__env_text("LOCKSTEP_ISA", "avx"), "avx", 3) == 0) {
        reduce_elements = ls__reduce_avx2;
    }
}
#endif

bool ls__reduction_check(const char *op, ls_reduction reduction, ls_dtype dtype) {
    const char *name = ls__reduction_name(reduction);
    if (name == NULL) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: %d is not a reduction", op, (int)reduction);
    } else if (reduction == LS_MEAN && !ls__dtype_is_float(dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the mean needs a floating type, not %s", op,
                     ls_dtype_name(dtype));
    } else if (reduction >= LS_BIT_AND && ls__dtype_is_float(dtype)) {
        ls_error_set(LS_ERR_ARGUMENT, "%s: the %s needs an integer type or bool, not %s", op, name,
                     ls_dtype_name(dtype));
    } else {
        return true;
    }
    return false;
}

static void plan_mean(ls__reducer *reducer, double scale, const ls__print *prints, int ranks) {
    double total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        total += prints[rank].weight;
    }
    for (int rank = 0; rank < ranks; rank++) {
        double share = total > 0 ? prints[rank].weight / total : 1.0 / ranks;
        if (share > 0) {
            reducer->terms[reducer->count++] = (ls__term){rank, share * scale};
        }
    }
}

void ls__reducer_plan(ls__reducer *reducer, const ls__call *call, const ls__print *prints,
                      int ranks) {
    reducer->dtype = call->dtype;
    reducer->reduction = call->reduction;
    reducer->count = 0;
    if (call->reduction == LS_MEAN) {
        plan_mean(reducer, call->scale, prints, ranks);
        return;
    }
    for (int rank = 0; rank < ranks; rank++) {
        reducer->terms[rank] = (ls__term){rank, call->scale};
    }
    reducer->count = ranks;
}

void ls__reduce(const ls__reducer *reducer, ls__piece out) {
    if (out.size > 0) {
        reduce_elements(reducer, out.data,
                        out.size >> __builtin_ctzl(ls_dtype_size(reducer->dtype)));
    }
}
