/* What DLPack export and import share. */
#ifndef INTEROP_DLPACK_TENSOR_H
#define INTEROP_DLPACK_TENSOR_H

#include "interop/common/error.h"
#include "interop/dlpack/versioned.h"

#include <gpubuf/dlpack.h>
#include <gpubuf/gpubuf.h>

typedef struct {
    size_t length;
    size_t element_size;
} tensor_extent;

/* The buffer that a type and shape amount to, or why they are no good. */
gpubuf_status tensor_measure(DLDataType dtype, int32_t ndim, const int64_t *shape,
                             tensor_extent *out);

#endif
