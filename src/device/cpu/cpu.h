/* The CPU's kernel tables. The reference table serves every element type. For float32, each
 * instruction set overrides it with the kernels of vector/, which are compiled once for each set.
 */
#ifndef LS_DEVICE_CPU_CPU_H
#define LS_DEVICE_CPU_CPU_H

#include "device/kernels.h"

/* The name of the `index`th instruction set in this build, best first, or NULL past the last. */
const char *ls__cpu_isa_name(size_t index);

/* Fills `table` with the float32 kernels of `isa`. False if this machine cannot run those. */
bool ls__cpu_kernels_for(const char *isa, ls__kernels *table);

#endif
