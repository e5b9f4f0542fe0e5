/**
 * @file
 * DLPack export and import. Link with `pkg-config gpubuf-dlpack`.
 *
 * The versioned calls work whichever dlpack.h the library was built with.
 */
#ifndef GPUBUF_DLPACK_H
#define GPUBUF_DLPACK_H

#include <gpubuf/types.h>

#include <dlpack/dlpack.h>

struct DLManagedTensorVersioned;

/** Flags of gpubuf_dlpack_options. */
enum {
    /** The consumer only reads. Implied by a read-only buffer. Needs a versioned tensor. */
    GPUBUF_DLPACK_READ_ONLY = 1,
    /** The consumer works on `stream`, not on the context's. */
    GPUBUF_DLPACK_CONSUMER_STREAM = 2,
    /** The consumer gets a copy of its own, made by an action on the context, and writable even if
     * the buffer is not. The buffer is not fixed. */
    GPUBUF_DLPACK_COPY = 4,
};

/** What an exported tensor looks like, and how it will be used. */
typedef struct gpubuf_dlpack_options {
    uint32_t size;        /**< sizeof(gpubuf_dlpack_options). */
    uint32_t flags;       /**< GPUBUF_DLPACK_ flags. */
    DLDataType dtype;     /**< As large as one element of the buffer. */
    int32_t ndim;         /**< The length of `shape`. */
    const int64_t *shape; /**< Row-major, covering the buffer; NULL for one dimension. Copied. */
    /**
     * For GPUBUF_DLPACK_CONSUMER_STREAM, in DLPack's numbering: 1 is the legacy stream, 2 the
     * per-thread one, more a stream's handle, and -1 asks for no ordering; 0 is refused. For a
     * handle or -1 the deleter blocks for the device, since the stream may be gone by then.
     */
    intptr_t stream;
} gpubuf_dlpack_options;

/** Whether versioned tensors work. Only release 0.1.0 can say no, if its dlpack.h was old. */
GPUBUF_API bool gpubuf_dlpack_has_versions(void);

/** The context's side: kDLCUDA on a CUDA device, kDLOpenCL on an OpenCL one, else kDLCPU. */
GPUBUF_API gpubuf_status gpubuf_dlpack_device(const gpubuf_context *context, DLDevice *out);

/**
 * Lends the context's side of a buffer as a tensor. That side is made current for the consumer's
 * stream (a host context blocks) and stays fixed, as by gpubuf_buffer_fix(), until the deleter is
 * called: once, from any thread. The tensor keeps the buffer and the context's stream alive; a
 * borrowed stream must outlive it. The deleter may run during a graph capture, and leaves it
 * intact.
 *
 * GPUBUF_ERROR_UNSUPPORTED on an OpenCL device, whose memory is not the cl_mem that DLPack expects.
 * GPUBUF_ERROR_CAPTURING if the consumer's stream is a handle that is capturing a graph.
 */
GPUBUF_API gpubuf_status gpubuf_dlpack_export(gpubuf_buffer *buffer, gpubuf_context *context,
                                              const gpubuf_dlpack_options *options,
                                              DLManagedTensor **out);

/** gpubuf_dlpack_export() as a versioned tensor, which can be marked read-only. */
GPUBUF_API gpubuf_status gpubuf_dlpack_export_versioned(gpubuf_buffer *buffer,
                                                        gpubuf_context *context,
                                                        const gpubuf_dlpack_options *options,
                                                        struct DLManagedTensorVersioned **out);

/**
 * Wraps a dense row-major tensor as a buffer, whose last release calls the deleter. After a failure
 * the tensor is still the caller's.
 *
 * A GPU tensor needs a context on its device, whose stream the producer was asked to order it
 * for. For a CPU tensor any context of the runtime will do.
 */
GPUBUF_API gpubuf_status gpubuf_dlpack_import(gpubuf_context *context, DLManagedTensor *tensor,
                                              gpubuf_buffer **out);

/** gpubuf_dlpack_import() of a versioned tensor. One marked read-only gives a read-only buffer. */
GPUBUF_API gpubuf_status gpubuf_dlpack_import_versioned(gpubuf_context *context,
                                                        struct DLManagedTensorVersioned *tensor,
                                                        gpubuf_buffer **out);

/**
 * A PyCapsule_Destructor for Python bindings: deletes the tensor of a "dltensor" or
 * "dltensor_versioned" capsule that nobody consumed.
 */
GPUBUF_API void gpubuf_dlpack_capsule_destructor(void *capsule);

#endif
