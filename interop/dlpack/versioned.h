/* Versioned tensors for a dlpack.h from before 1.0, such as Debian 12's. Their layout is frozen. */
#ifndef INTEROP_DLPACK_VERSIONED_H
#define INTEROP_DLPACK_VERSIONED_H

#include <dlpack/dlpack.h>

#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_MAJOR_VERSION 1
#define DLPACK_MINOR_VERSION 1 /* the first with 8-bit floats */
#define DLPACK_FLAG_BITMASK_READ_ONLY 1U

typedef struct DLManagedTensorVersioned {
    struct {
        uint32_t major;
        uint32_t minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

#ifndef DLPACK_FLAG_BITMASK_IS_COPIED
#define DLPACK_FLAG_BITMASK_IS_COPIED 2U
#endif

#endif
