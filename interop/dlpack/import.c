/* Wrapping a DLPack tensor as a buffer. */
#include "common/try.h"
#include "interop/dlpack/tensor.h"
#include "plugins/backend/opencl/detect.h"

/* A dimension of one may have any stride. */
static bool is_dense(const DLTensor *tensor)
{
    int64_t expected = 1;
    for (int32_t i = tensor->ndim - 1; tensor->strides && i >= 0; i--) {
        if (tensor->shape[i] != 1 && tensor->strides[i] != expected) {
            return false;
        }
        expected *= tensor->shape[i];
    }
    return true;
}

/* Replaces `*context` by one of the side that the tensor's memory is on. */
static gpubuf_status choose_side(DLDevice device, gpubuf_context **context)
{
    DLDevice ours;
    TRY(gpubuf_dlpack_device(*context, &ours));
    switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
        return gpubuf_context_default(gpubuf_context_runtime(*context), GPUBUF_HOST, context);
    case kDLCUDA:
    case kDLCUDAManaged:
        if (runtime_uses_opencl(gpubuf_context_runtime(*context))) {
            return fail(GPUBUF_ERROR_UNSUPPORTED,
                        "the tensor is CUDA memory, and the runtime uses OpenCL; copy it to the "
                        "CPU first");
        }
        return ours.device_type == kDLCUDA && ours.device_id == device.device_id
                   ? GPUBUF_OK
                   : fail(GPUBUF_ERROR_INVALID, "the tensor is on GPU %d, and the context is not",
                          device.device_id);
    default:
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "the tensor is on DLPack device type %d, neither the CPU nor CUDA",
                    (int)device.device_type);
    }
}

static gpubuf_status wrap(gpubuf_context *context, const DLTensor *tensor,
                          gpubuf_wrap_options options, gpubuf_buffer **out)
{
    tensor_extent extent;
    TRY(tensor_measure(tensor->dtype, tensor->ndim, tensor->shape, &extent));
    TRY(choose_side(tensor->device, &context));
    if (extent.length > 0 && !is_dense(tensor)) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "the tensor is not dense and row-major; make it contiguous first");
    }
    options.size = sizeof options;
    if (tensor->device.device_type == kDLCUDAHost &&
        !runtime_uses_opencl(gpubuf_context_runtime(context))) {
        options.flags |= GPUBUF_WRAP_PAGE_LOCKED;
    }
    void *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    return gpubuf_buffer_wrap(context, data, extent.length, extent.element_size, &options, out);
}

static gpubuf_status refuse_null_tensor(void)
{
    return fail(GPUBUF_ERROR_INVALID, "the tensor is NULL");
}

static void release_plain(void *user, void *data)
{
    (void)data;
    DLManagedTensor *tensor = user;
    if (tensor->deleter) {
        tensor->deleter(tensor);
    }
}

gpubuf_status gpubuf_dlpack_import(gpubuf_context *context, DLManagedTensor *tensor,
                                   gpubuf_buffer **out)
{
    const gpubuf_wrap_options options = {.release = release_plain, .user = tensor};
    return tensor ? wrap(context, &tensor->dl_tensor, options, out) : refuse_null_tensor();
}

static void release_versioned(void *user, void *data)
{
    (void)data;
    DLManagedTensorVersioned *tensor = user;
    if (tensor->deleter) {
        tensor->deleter(tensor);
    }
}

gpubuf_status gpubuf_dlpack_import_versioned(gpubuf_context *context,
                                             struct DLManagedTensorVersioned *tensor,
                                             gpubuf_buffer **out)
{
    if (!tensor) {
        return refuse_null_tensor();
    }
    if (tensor->version.major != DLPACK_MAJOR_VERSION) {
        return fail(GPUBUF_ERROR_UNSUPPORTED, "the tensor is of DLPack %u, not %d",
                    tensor->version.major, DLPACK_MAJOR_VERSION);
    }
    const gpubuf_wrap_options options = {
        .flags = tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY ? GPUBUF_WRAP_READ_ONLY : 0,
        .release = release_versioned,
        .user = tensor,
    };
    return wrap(context, &tensor->dl_tensor, options, out);
}
