#ifndef LS_DEVICE_CPU_MATMUL_H
#define LS_DEVICE_CPU_MATMUL_H

#include "device/kernels.h"

/* The float32 product, through the library of matrix products. */
void ls__cpu_matmul(const ls__matmul_args *args);

#endif
