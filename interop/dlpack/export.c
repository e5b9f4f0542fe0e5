/* Lending one side of a buffer as a DLPack tensor. */
#include "common/try.h"
#include "interop/common/cuda.h"
#include "interop/dlpack/loan.h"

#include <assert.h>
#include <inttypes.h>

enum {
    NO_ORDERING = -1,
    KNOWN_FLAGS = GPUBUF_DLPACK_READ_ONLY | GPUBUF_DLPACK_CONSUMER_STREAM | GPUBUF_DLPACK_COPY,
};

static gpubuf_status check_options(const gpubuf_dlpack_options *options, DLDevice device)
{
    if (!options || options->size < sizeof *options || (options->flags & ~KNOWN_FLAGS)) {
        return fail(GPUBUF_ERROR_INVALID,
                    "the DLPack options are NULL, or have a wrong size or unknown flags");
    }
    const intptr_t stream = options->stream;
    if (!(options->flags & GPUBUF_DLPACK_CONSUMER_STREAM) || stream == NO_ORDERING) {
        return GPUBUF_OK;
    }
    if (device.device_type == kDLCPU) {
        return fail(GPUBUF_ERROR_INVALID, "a tensor on the CPU takes no stream");
    }
    if (stream < STREAM_LEGACY) {
        return fail(GPUBUF_ERROR_INVALID,
                    "DLPack has no stream %" PRIdPTR "; the legacy stream is 1", stream);
    }
    return GPUBUF_OK;
}

static gpubuf_status check_shape(const gpubuf_buffer *buffer, DLDataType dtype, int32_t ndim,
                                 const int64_t *shape)
{
    tensor_extent extent;
    const gpubuf_status status = tensor_measure(dtype, ndim, shape, &extent);
    if (status == GPUBUF_OK && (extent.length != gpubuf_buffer_length(buffer) ||
                                extent.element_size != gpubuf_buffer_element_size(buffer))) {
        return fail(GPUBUF_ERROR_RANGE,
                    "the tensor has %zu elements of %zu bytes, the buffer %zu of %zu",
                    extent.length, extent.element_size, gpubuf_buffer_length(buffer),
                    gpubuf_buffer_element_size(buffer));
    }
    return status;
}

static gpubuf_status create_loan(gpubuf_buffer *buffer, DLDevice device,
                                 const gpubuf_dlpack_options *options, loan **out)
{
    const int64_t length = (int64_t)gpubuf_buffer_length(buffer);
    const int32_t ndim = options->shape ? options->ndim : 1;
    const int64_t *shape = options->shape ? options->shape : &length;
    TRY(check_shape(buffer, options->dtype, ndim, shape));
    *out = loan_create(device, options->dtype, ndim, shape);
    return *out ? GPUBUF_OK : fail(GPUBUF_ERROR_SYSTEM, "no host memory for a DLPack tensor");
}

static gpubuf_status borrow_stream(gpubuf_context *context, intptr_t number, gpubuf_context **out)
{
    const int device = gpubuf_context_device(context);
    /* NULL is the legacy stream. It synchronizes with every per-thread one, so it serves those too.
     */
    gpubuf_stream stream = number > STREAM_PER_THREAD ? (gpubuf_stream)number : NULL;
    /* A context could not let go of a handle that is capturing, and it may die afterwards. */
    uint64_t id = 0;
    if (stream && cuda_identify_stream(device, stream, &id) == GPUBUF_ERROR_CAPTURING) {
        return GPUBUF_ERROR_CAPTURING;
    }
    return gpubuf_context_borrow(gpubuf_context_runtime(context), device, stream, out);
}

/* Fixes the view for the consumer's stream, which makes that stream wait for the bytes. */
static gpubuf_status fix_for_consumer(loan *lent, gpubuf_context *context,
                                      const gpubuf_dlpack_options *options)
{
    const bool has_own_stream = (options->flags & GPUBUF_DLPACK_CONSUMER_STREAM) &&
                                lent->tensor.device.device_type == kDLCUDA;
    const intptr_t stream = options->stream;
    TRY(has_own_stream && stream != NO_ORDERING ? borrow_stream(context, stream, &lent->consumer)
                                                : gpubuf_context_copy(context, &lent->consumer));
    TRY(gpubuf_buffer_fix(lent->view, lent->consumer,
                          lent->read_only ? GPUBUF_READ : GPUBUF_READ_WRITE, &lent->tensor.data));
    if (has_own_stream && stream != STREAM_LEGACY && stream != STREAM_PER_THREAD) {
        TRY(gpubuf_context_release(lent->consumer));
        lent->consumer = NULL;
        lent->needs_device_wait = lent->tensor.data != NULL;
    }
    return GPUBUF_OK;
}

static gpubuf_status lend_copy(loan *lent, gpubuf_buffer *buffer, gpubuf_context *context)
{
    TRY(gpubuf_buffer_create(gpubuf_buffer_runtime(buffer), gpubuf_buffer_length(buffer),
                             gpubuf_buffer_element_size(buffer), &lent->view));
    return gpubuf_buffer_copy(lent->view, context, buffer);
}

static gpubuf_status lend(gpubuf_buffer *buffer, gpubuf_context *context,
                          const gpubuf_dlpack_options *options, bool versioned, loan **out)
{
    if (!gpubuf_buffer_runtime(buffer)) {
        return fail(GPUBUF_ERROR_INVALID, "the buffer is NULL or released");
    }
    DLDevice device = {kDLCPU, 0};
    TRY(gpubuf_dlpack_device(context, &device));
    if (device.device_type == kDLOpenCL) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "DLPack's OpenCL tensors are cl_mem objects, and gpubuf's memory is shared "
                    "virtual memory; export on a host context");
    }
    TRY(check_options(options, device));
    const bool copies = options->flags & GPUBUF_DLPACK_COPY;
    const bool read_only = (options->flags & GPUBUF_DLPACK_READ_ONLY) ||
                           (!copies && gpubuf_buffer_is_read_only(buffer));
    if (read_only && !versioned) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "only a versioned DLPack tensor can be marked read-only");
    }
    loan *lent = NULL;
    TRY(create_loan(buffer, device, options, &lent));
    lent->read_only = read_only;
    gpubuf_status status = copies ? lend_copy(lent, buffer, context)
                                  : gpubuf_buffer_view(buffer, 0, GPUBUF_TO_END, &lent->view);
    if (status == GPUBUF_OK) {
        status = fix_for_consumer(lent, context, options);
    }
    if (status != GPUBUF_OK) {
        loan_end(lent);
        return status;
    }
    *out = lent;
    return GPUBUF_OK;
}

static gpubuf_status refuse_null_output(void)
{
    return fail(GPUBUF_ERROR_INVALID, "the place for the tensor is NULL");
}

static void delete_plain(DLManagedTensor *tensor)
{
    loan_end(tensor->manager_ctx);
}

gpubuf_status gpubuf_dlpack_export(gpubuf_buffer *buffer, gpubuf_context *context,
                                   const gpubuf_dlpack_options *options, DLManagedTensor **out)
{
    if (!out) {
        return refuse_null_output();
    }
    loan *lent = NULL;
    TRY(lend(buffer, context, options, false, &lent));
    assert(lent);
    lent->plain = (DLManagedTensor){lent->tensor, lent, delete_plain};
    *out = &lent->plain;
    return GPUBUF_OK;
}

static void delete_versioned(DLManagedTensorVersioned *tensor)
{
    loan_end(tensor->manager_ctx);
}

gpubuf_status gpubuf_dlpack_export_versioned(gpubuf_buffer *buffer, gpubuf_context *context,
                                             const gpubuf_dlpack_options *options,
                                             struct DLManagedTensorVersioned **out)
{
    if (!out) {
        return refuse_null_output();
    }
    loan *lent = NULL;
    TRY(lend(buffer, context, options, true, &lent));
    assert(lent);
    lent->versioned = (DLManagedTensorVersioned){
        .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        .manager_ctx = lent,
        .deleter = delete_versioned,
        .flags = (lent->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                 (options->flags & GPUBUF_DLPACK_COPY ? DLPACK_FLAG_BITMASK_IS_COPIED : 0),
        .dl_tensor = lent->tensor,
    };
    *out = &lent->versioned;
    return GPUBUF_OK;
}
