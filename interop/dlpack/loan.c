/* Making and ending loans, and keeping those that could not end. */
#include "interop/dlpack/loan.h"

#include "interop/common/cuda.h"
#include "interop/common/python.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Ending one loan can call the deleter of another, so this stack has no lock. */
static _Atomic(loan *) unfinished;

loan *loan_create(DLDevice device, DLDataType dtype, int32_t ndim, const int64_t *shape)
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

/* Without a device, after its fault or in a forked child, no work is left to wait for. */
static bool is_settled(gpubuf_status status)
{
    return status == GPUBUF_OK || status == GPUBUF_ERROR_DEVICE_FAULT ||
           status == GPUBUF_ERROR_NO_DEVICE || status == GPUBUF_ERROR_FORKED;
}

/* Goes on from the step at which an earlier call stopped. */
static bool try_to_end(loan *lent)
{
    if (lent->needs_device_wait &&
        !is_settled(cuda_wait_for_device(lent->tensor.device.device_id))) {
        return false;
    }
    lent->needs_device_wait = false;
    if (!is_settled(gpubuf_buffer_release(lent->view))) {
        return false;
    }
    lent->view = NULL;
    return is_settled(gpubuf_context_release(lent->consumer));
}

void loan_end(loan *lent)
{
    /* It may wait for the GPU, or for an action of another Python thread. */
    void *const python_lock = python_drop_lock();
    lent->next_unfinished = atomic_exchange(&unfinished, NULL);
    for (loan *next = NULL; lent; lent = next) {
        next = lent->next_unfinished;
        if (try_to_end(lent)) {
            free(lent);
            continue;
        }
        lent->next_unfinished = atomic_load(&unfinished);
        while (!atomic_compare_exchange_weak(&unfinished, &lent->next_unfinished, lent)) {
        }
    }
    python_retake_lock(python_lock);
}
