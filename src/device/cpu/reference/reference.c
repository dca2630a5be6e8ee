#include "device/cpu/reference/reference.h"

void ls__reference_kernels(ls__kernels *table) {
    ls__reference_attention(table);
    ls__reference_elementwise(table);
    ls__reference_embedding(table);
    ls__reference_loss(table);
    ls__reference_norm(table);
    ls__reference_optim(table);
    ls__reference_random(table);
    ls__reference_sums(table);
}
