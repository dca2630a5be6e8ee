/* The interface of a device: its memory and its kernels. */
#ifndef LS_DEVICE_DEVICE_H
#define LS_DEVICE_DEVICE_H

#include <lockstep/device.h>

#include "device/kernels.h"

struct ls_device {
    const char *name;

    /* Uninitialised memory, aligned to 64 bytes and never NULL except on failure. */
    void *(*allocate)(size_t bytes);
    void (*deallocate)(void *data, size_t bytes);
    /* Set only if the device can use any host memory. A tensor of a few bytes then keeps them
     * beside its handle, and has them counted here, or with a negative number no longer. False,
     * with an error, if the device cannot be used; they are counted all the same. */
    bool (*count_inline)(int64_t bytes);
    void (*trim)(void);
    ls_memory_stats (*memory_stats)(void);

    /* Copy from and to the caller's memory, and have finished when they return. */
    void (*upload)(void *to, const void *from, size_t bytes);
    void (*download)(void *to, const void *from, size_t bytes);

    /* The kernels that compute in `dtype`. */
    const ls__kernels *(*kernels)(ls_dtype dtype);
};

#endif
