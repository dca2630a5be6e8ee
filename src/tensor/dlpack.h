/* The binary layout that DLPack 1.x fixes. Distributions still package 0.x, which lacks it, so it
 * is spelled out here; the nested structs of the standard are flattened. */
#ifndef LS_TENSOR_DLPACK_H
#define LS_TENSOR_DLPACK_H

#include <lockstep/tensor.h>

enum { LS__DL_CPU = 1, LS__DL_PINNED_HOST = 3 };
enum { LS__DL_INT = 0, LS__DL_UINT = 1, LS__DL_FLOAT = 2, LS__DL_BFLOAT = 4, LS__DL_BOOL = 6 };
enum { LS__DL_READ_ONLY = 1 };

struct DLManagedTensorVersioned {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct DLManagedTensorVersioned *self); /* may be NULL */
    uint64_t flags;

    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL means row-major */
    uint64_t byte_offset;
};

typedef struct DLManagedTensorVersioned ls__dlpack;

#endif
