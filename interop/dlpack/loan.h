/*
 * A loan is one side of a buffer, lent to another library (the consumer) as a DLPack tensor.
 *
 *   DLManagedTensor ──manager_ctx──> loan ──view──> the buffer, with that side fixed in place
 *                                      └──consumer──> a context on the consumer's stream
 *
 * export.c makes loans. The consumer ends one by calling the tensor's deleter: once, from any
 * thread, at any time, and with no way to hear of a failure.
 */
#ifndef INTEROP_DLPACK_LOAN_H
#define INTEROP_DLPACK_LOAN_H

#include "interop/dlpack/tensor.h"

typedef struct loan {
    union {
        DLManagedTensor plain;
        DLManagedTensorVersioned versioned;
    };
    DLTensor tensor;
    bool read_only;
    gpubuf_buffer *view; /* A handle of our own, whose release undoes the fix. */
    /* Lets gpubuf order later work after the consumer's. NULL if its stream may be destroyed before
       the deleter runs, or is not known: the deleter must then wait for the whole device. */
    gpubuf_context *consumer;
    bool needs_device_wait;
    struct loan *next_unfinished;
    int64_t dimensions[]; /* The shape, then the strides. */
} loan;

/* A loan of a dense row-major tensor, with no data yet. NULL if malloc fails. */
loan *loan_create(DLDevice device, DLDataType dtype, int32_t ndim, const int64_t *shape);

/* If it cannot end now, it keeps its memory out of use, and each later call tries it again. */
void loan_end(loan *lent);

#endif
