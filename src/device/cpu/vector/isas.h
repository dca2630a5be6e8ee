/* One function for each compilation of this folder. It puts that instruction set's float32 kernels
 * into `table`. */
#ifndef LS_DEVICE_CPU_VECTOR_ISAS_H
#define LS_DEVICE_CPU_VECTOR_ISAS_H

#include "device/kernels.h"

void ls__vector_kernels_avx512(ls__kernels *table);
void ls__vector_kernels_avx2(ls__kernels *table);
void ls__vector_kernels_neon(ls__kernels *table);
void ls__vector_kernels_plain(ls__kernels *table);

#endif
