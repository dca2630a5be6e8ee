#include "device/cpu/reference/formula.h"

REAL_KERNEL(pow, pow(x.a, x.b))
REAL_KERNEL(floor, floor(x.a))
REAL_KERNEL(ceil, ceil(x.a))
REAL_KERNEL(trunc, trunc(x.a))
REAL_KERNEL(round, nearbyint(x.a))
REAL_KERNEL(sqrt, sqrt(x.a))
REAL_KERNEL(rsqrt, 1 / sqrt(x.a))
REAL_KERNEL(exp, exp(x.a))
REAL_KERNEL(expm1, expm1(x.a))
REAL_KERNEL(log, log(x.a))
REAL_KERNEL(log2, log2(x.a))
REAL_KERNEL(log1p, log1p(x.a))
REAL_KERNEL(sin, sin(x.a))
REAL_KERNEL(cos, cos(x.a))
REAL_KERNEL(tan, tan(x.a))
REAL_KERNEL(atan, atan(x.a))
REAL_KERNEL(erf, erf(x.a))

void ls__reference_functions(ls__kernels *table) {
    table->pow = pow_kernel;
    table->floor = floor_kernel;
    table->ceil = ceil_kernel;
    table->trunc = trunc_kernel;
    table->round = round_kernel;
    table->sqrt = sqrt_kernel;
    table->rsqrt = rsqrt_kernel;
    table->exp = exp_kernel;
    table->expm1 = expm1_kernel;
    table->log = log_kernel;
    table->log2 = log2_kernel;
    table->log1p = log1p_kernel;
    table->sin = sin_kernel;
    table->cos = cos_kernel;
    table->tan = tan_kernel;
    table->atan = atan_kernel;
    table->erf = erf_kernel;
}
