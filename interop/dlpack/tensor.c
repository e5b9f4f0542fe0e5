/* What DLPack export and import share: sizes, devices, versions and capsules. */
#include "interop/dlpack/tensor.h"

#include "interop/common/python.h"
#include "plugins/backend/opencl/detect.h"

#include <inttypes.h>
#include <limits.h>

gpubuf_status tensor_measure(DLDataType dtype, int32_t ndim, const int64_t *shape,
                             tensor_extent *out)
{
    const size_t bits = (size_t)dtype.bits * dtype.lanes;
    if (bits == 0 || bits % CHAR_BIT != 0) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "a tensor's elements must be whole bytes, not %zu bits", bits);
    }
    if (ndim < 0 || (ndim > 0 && !shape)) {
        return fail(GPUBUF_ERROR_INVALID, "the tensor has %d dimensions, or no shape", ndim);
    }
    /* Zeros are left out of the product, so that the strides of an empty tensor fit too. */
    int64_t bytes = (int64_t)(bits / CHAR_BIT);
    bool empty = false;
    for (int32_t i = 0; i < ndim; i++) {
        empty = empty || shape[i] == 0;
        if (shape[i] < 0 || __builtin_mul_overflow(bytes, shape[i] ? shape[i] : 1, &bytes)) {
            return fail(GPUBUF_ERROR_RANGE,
                        "dimension %d of the tensor, %" PRId64 ", is negative or too large", i,
                        shape[i]);
        }
    }
    *out = (tensor_extent){empty ? 0 : (size_t)bytes / (bits / CHAR_BIT), bits / CHAR_BIT};
    return GPUBUF_OK;
}

bool gpubuf_dlpack_has_versions(void)
{
    return true;
}

gpubuf_status gpubuf_dlpack_device(const gpubuf_context *context, DLDevice *out)
{
    gpubuf_runtime *runtime = gpubuf_context_runtime(context);
    if (!runtime || !out) {
        return fail(GPUBUF_ERROR_INVALID, "the context is not live, or `out` is NULL");
    }
    const int device = gpubuf_context_device(context);
    if (device == GPUBUF_HOST || !gpubuf_has_device(runtime)) {
        *out = (DLDevice){kDLCPU, 0};
    } else {
        *out = (DLDevice){runtime_uses_opencl(runtime) ? kDLOpenCL : kDLCUDA, device};
    }
    return GPUBUF_OK;
}

void gpubuf_dlpack_capsule_destructor(void *capsule)
{
    DLManagedTensor *plain = python_capsule_pointer(capsule, "dltensor");
    if (plain && plain->deleter) {
        plain->deleter(plain);
    }
    DLManagedTensorVersioned *versioned = python_capsule_pointer(capsule, "dltensor_versioned");
    if (versioned && versioned->deleter) {
        versioned->deleter(versioned);
    }
}
