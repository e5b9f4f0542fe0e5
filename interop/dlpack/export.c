/* Lending one side of a buffer as a DLPack tensor. */
#include "interop/common/cuda.h"
#include "interop/dlpack/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    NO_ORDERING = -1,
    KNOWN_FLAGS = GPUBUF_DLPACK_READ_ONLY | GPUBUF_DLPACK_CONSUMER_STREAM,
};

typedef struct {
    union {
        DLManagedTensor plain;
#ifdef HAVE_VERSIONED_TENSORS
        DLManagedTensorVersioned versioned;
#endif
    };
    DLTensor tensor;
    bool read_only;
    gpubuf_buffer *view; /* A handle of our own, whose release undoes the fix. */
    /* Keeps the consumer's stream on gpubuf's books. NULL if that stream may die first. */
    gpubuf_context *consumer;
    int64_t dimensions[]; /* The shape, then the strides. */
} loan;

static void end_loan(loan *lent)
{
    const int device = lent->tensor.device.device_id;
    if (!lent->consumer && lent->tensor.data && driver_wait_for_device(device) != GPUBUF_OK) {
        (void)driver_wait_for_device(device); /* Only a lost device fails twice; it runs nothing. */
    }
    (void)gpubuf_buffer_release(lent->view);
    (void)gpubuf_context_release(lent->consumer);
    free(lent);
}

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

/* Fixes the view for the consumer's stream, which makes that stream wait for the bytes. */
static gpubuf_status fix_for_consumer(loan *lent, gpubuf_context *context,
                                      const gpubuf_dlpack_options *options)
{
    const bool foreign = (options->flags & GPUBUF_DLPACK_CONSUMER_STREAM) &&
                         lent->tensor.device.device_type == kDLCUDA;
    /* Every per-thread stream synchronizes with the legacy one, which so stands for them all. */
    const intptr_t stream = options->stream == STREAM_PER_THREAD ? STREAM_LEGACY : options->stream;
    gpubuf_status status =
        foreign && stream != NO_ORDERING
            ? gpubuf_context_borrow(gpubuf_context_runtime(context), gpubuf_context_device(context),
                                    (gpubuf_stream)stream, &lent->consumer)
            : gpubuf_context_copy(context, &lent->consumer);
    if (status == GPUBUF_OK) {
        status = gpubuf_buffer_fix(lent->view, lent->consumer,
                                   lent->read_only ? GPUBUF_READ : GPUBUF_READ_WRITE,
                                   &lent->tensor.data);
    }
    if (status == GPUBUF_OK && foreign && stream != STREAM_LEGACY) {
        (void)gpubuf_context_release(lent->consumer);
        lent->consumer = NULL;
    }
    return status;
}

static loan *new_loan(DLDevice device, DLDataType dtype, int32_t ndim, const int64_t *shape)
{
    loan *lent = calloc(1, sizeof *lent + 2 * (size_t)ndim * sizeof(int64_t));
    if (!lent) {
        return NULL;
    }
    lent->tensor = (DLTensor){.device = device,
                              .ndim = ndim,
                              .dtype = dtype,
                              .shape = lent->dimensions,
                              .strides = lent->dimensions + ndim};
    int64_t stride = 1;
    for (int32_t i = ndim - 1; i >= 0; i--) {
        lent->tensor.shape[i] = shape[i];
        lent->tensor.strides[i] = stride;
        stride *= shape[i] ? shape[i] : 1;
    }
    return lent;
}

/* NULL on failure, with the reason in `status`. */
static loan *lend(gpubuf_buffer *buffer, gpubuf_context *context,
                  const gpubuf_dlpack_options *options, bool versioned, gpubuf_status *status)
{
    DLDevice device = {kDLCPU, 0};
    *status = gpubuf_buffer_runtime(buffer)
                  ? gpubuf_dlpack_device(context, &device)
                  : fail(GPUBUF_ERROR_INVALID, "the buffer is NULL or released");
    if (*status != GPUBUF_OK || (*status = check_options(options, device)) != GPUBUF_OK) {
        return NULL;
    }
    const bool read_only =
        (options->flags & GPUBUF_DLPACK_READ_ONLY) || gpubuf_buffer_is_read_only(buffer);
    const int64_t length = (int64_t)gpubuf_buffer_length(buffer);
    const int32_t ndim = options->shape ? options->ndim : 1;
    const int64_t *shape = options->shape ? options->shape : &length;
    *status = read_only && !versioned
                  ? fail(GPUBUF_ERROR_UNSUPPORTED,
                         "only a versioned DLPack tensor can be marked read-only")
                  : check_shape(buffer, options->dtype, ndim, shape);
    if (*status != GPUBUF_OK) {
        return NULL;
    }
    loan *lent = new_loan(device, options->dtype, ndim, shape);
    if (!lent) {
        *status = fail(GPUBUF_ERROR_SYSTEM, "no heap memory for a DLPack tensor");
        return NULL;
    }
    lent->read_only = read_only;
    *status = gpubuf_buffer_view(buffer, 0, GPUBUF_TO_END, &lent->view);
    if (*status != GPUBUF_OK || (*status = fix_for_consumer(lent, context, options)) != GPUBUF_OK) {
        end_loan(lent);
        return NULL;
    }
    return lent;
}

static gpubuf_status refuse_null_output(void)
{
    return fail(GPUBUF_ERROR_INVALID, "the place for the tensor is NULL");
}

static void delete_plain(DLManagedTensor *tensor)
{
    end_loan(tensor->manager_ctx);
}

gpubuf_status gpubuf_dlpack_export(gpubuf_buffer *buffer, gpubuf_context *context,
                                   const gpubuf_dlpack_options *options, DLManagedTensor **out)
{
    if (!out) {
        return refuse_null_output();
    }
    gpubuf_status status = GPUBUF_OK;
    loan *lent = lend(buffer, context, options, false, &status);
    if (lent) {
        lent->plain = (DLManagedTensor){lent->tensor, lent, delete_plain};
        *out = &lent->plain;
    }
    return status;
}

#ifdef HAVE_VERSIONED_TENSORS
static void delete_versioned(DLManagedTensorVersioned *tensor)
{
    end_loan(tensor->manager_ctx);
}
#endif

gpubuf_status gpubuf_dlpack_export_versioned(gpubuf_buffer *buffer, gpubuf_context *context,
                                             const gpubuf_dlpack_options *options,
                                             struct DLManagedTensorVersioned **out)
{
    if (!out) {
        return refuse_null_output();
    }
#ifdef HAVE_VERSIONED_TENSORS
    gpubuf_status status = GPUBUF_OK;
    loan *lent = lend(buffer, context, options, true, &status);
    if (lent) {
        lent->versioned = (DLManagedTensorVersioned){
            .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
            .manager_ctx = lent,
            .deleter = delete_versioned,
            .flags = lent->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
            .dl_tensor = lent->tensor,
        };
        *out = &lent->versioned;
    }
    return status;
#else
    (void)buffer, (void)context, (void)options;
    return tensor_refuse_versions();
#endif
}
