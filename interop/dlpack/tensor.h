/* What DLPack export and import share. */
#ifndef INTEROP_DLPACK_TENSOR_H
#define INTEROP_DLPACK_TENSOR_H

#include "interop/common/error.h"

#include <gpubuf/dlpack.h>
#include <gpubuf/gpubuf.h>

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION >= 1
#define HAVE_VERSIONED_TENSORS 1
#endif

typedef struct {
    size_t length;
    size_t element_size;
} tensor_extent;

/* The buffer that a type and shape amount to, or why they are no good. */
gpubuf_status tensor_measure(DLDataType dtype, int32_t ndim, const int64_t *shape,
                             tensor_extent *out);

/* The error for a versioned call in a build without them. */
gpubuf_status tensor_refuse_versions(void);

#endif
