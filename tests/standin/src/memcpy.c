/* The cuMemcpy functions, each of which only describes its copy. */
#include "tests/standin/src/transfer.h"

enum {
    ANY = 0,
    TO_DEVICE = 1,
    FROM_DEVICE = 2,
    SYNCHRONOUS = 4
};

static struct copy linear(uintptr_t to, uintptr_t from, size_t bytes, unsigned how)
{
    return (struct copy){.to = {.address = to, .device_only = (how & TO_DEVICE) != 0},
                         .from = {.address = from, .device_only = (how & FROM_DEVICE) != 0},
                         .bytes = bytes,
                         .rows = 1,
                         .synchronous = (how & SYNCHRONOUS) != 0};
}

static CUresult copy_linear(uintptr_t to, uintptr_t from, size_t bytes, unsigned how,
                            CUstream stream)
{
    const struct copy copy = linear(to, from, bytes, how);
    return copy_submit(&copy, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    ENTER(PLAIN);
    return copy_linear(to, from, bytes, SYNCHRONOUS, NULL);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    ENTER(PLAIN);
    return copy_linear(to, (uintptr_t)from, bytes, TO_DEVICE | SYNCHRONOUS, NULL);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    ENTER(PLAIN);
    return copy_linear((uintptr_t)to, from, bytes, FROM_DEVICE | SYNCHRONOUS, NULL);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    ENTER(PLAIN);
    return copy_linear(to, from, bytes, TO_DEVICE | FROM_DEVICE | SYNCHRONOUS, NULL);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(PLAIN);
    return copy_linear(to, from, bytes, ANY, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    ENTER(PLAIN);
    return copy_linear(to, (uintptr_t)from, bytes, TO_DEVICE, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(PLAIN);
    return copy_linear((uintptr_t)to, from, bytes, FROM_DEVICE, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    ENTER(PLAIN);
    return copy_linear(to, from, bytes, TO_DEVICE | FROM_DEVICE, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream)
{
    ENTER(PLAIN);
    TRY(context_check(to_context));
    TRY(context_check(from_context));
    return copy_linear(to, from, bytes, TO_DEVICE | FROM_DEVICE, stream);
}

static CUresult pitched_side(struct copy_side *out, CUmemorytype type, const void *host,
                             CUdeviceptr device, size_t x, size_t y, size_t pitch)
{
    REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
                type == CU_MEMORYTYPE_UNIFIED,
            INVALID_VALUE);
    const uintptr_t base = type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
    *out = (struct copy_side){.address = base + y * pitch + x,
                              .pitch = pitch,
                              .device_only = type == CU_MEMORYTYPE_DEVICE};
    return CUDA_SUCCESS;
}

/* The 2D and 3D descriptions name their fields alike. */
#define PITCHED_SIDE(out, shape, end)                                                              \
    pitched_side(out, (shape)->end##MemoryType, (shape)->end##Host, (shape)->end##Device,          \
                 (shape)->end##XInBytes, (shape)->end##Y, (shape)->end##Pitch)

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *shape, CUstream stream)
{
    ENTER(PLAIN);
    REQUIRE(shape, INVALID_VALUE);
    struct copy copy = {.bytes = shape->WidthInBytes, .rows = shape->Height};
    TRY(PITCHED_SIDE(&copy.to, shape, dst));
    TRY(PITCHED_SIDE(&copy.from, shape, src));
    return copy_submit(&copy, stream);
}

/* A 3D copy, as its first plane and the distances from plane to plane. */
struct box {
    struct copy first;
    size_t planes, to_step, from_step;
};

static struct copy plane_of(const struct box *box, size_t z)
{
    struct copy plane = box->first;
    plane.to.address += z * box->to_step;
    plane.from.address += z * box->from_step;
    return plane;
}

/* The two 3D descriptions also name their fields alike. */
#define DESCRIBE_BOX(box, shape)                                                                   \
    do {                                                                                           \
        REQUIRE((shape) && !(shape)->srcLOD && !(shape)->dstLOD, INVALID_VALUE);                   \
        REQUIRE((shape)->Depth <= 1 || ((shape)->srcHeight >= (shape)->Height &&                   \
                                        (shape)->dstHeight >= (shape)->Height),                    \
                INVALID_VALUE);                                                                    \
        (box) = (struct box){.first = {.bytes = (shape)->WidthInBytes, .rows = (shape)->Height},   \
                             .planes = (shape)->Depth,                                             \
                             .to_step = (shape)->dstHeight * (shape)->dstPitch,                    \
                             .from_step = (shape)->srcHeight * (shape)->srcPitch};                 \
        TRY(PITCHED_SIDE(&(box).first.to, shape, dst));                                            \
        TRY(PITCHED_SIDE(&(box).first.from, shape, src));                                          \
        (box).first.to.address += (shape)->dstZ * (box).to_step;                                   \
        (box).first.from.address += (shape)->srcZ * (box).from_step;                               \
    } while (0)

static CUresult copy_box(const struct box *box, CUstream handle)
{
    struct stream *stream = NULL;
    TRY(stream_find(handle, &stream));
    for (size_t z = 0; z < box->planes; z++) {
        const struct copy plane = plane_of(box, z);
        TRY(copy_check(&plane, stream->context));
    }
    for (size_t z = 0; z < box->planes; z++) {
        const struct copy plane = plane_of(box, z);
        TRY(copy_submit(&plane, handle));
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *shape, CUstream stream)
{
    ENTER(PLAIN);
    struct box box;
    DESCRIBE_BOX(box, shape);
    REQUIRE(!shape->reserved0 && !shape->reserved1, INVALID_VALUE);
    return copy_box(&box, stream);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *shape, CUstream stream)
{
    ENTER(PLAIN);
    struct box box;
    DESCRIBE_BOX(box, shape);
    TRY(context_check(shape->dstContext));
    TRY(context_check(shape->srcContext));
    return copy_box(&box, stream);
}

#if CUDA_VERSION >= 13000
struct batch {
    const CUdeviceptr *to, *from;
    const size_t *sizes;
    size_t count;
    const CUmemcpyAttributes *attributes;
    const size_t *starts;
    size_t attribute_count;
};

static CUresult check_attributes(const struct batch *batch)
{
    REQUIRE(batch->to && batch->from && batch->sizes && batch->attributes && batch->starts &&
                batch->attribute_count && batch->starts[0] == 0,
            INVALID_VALUE);
    for (size_t i = 0; i < batch->attribute_count; i++) {
        const CUmemcpySrcAccessOrder order = batch->attributes[i].srcAccessOrder;
        REQUIRE(batch->starts[i] < batch->count &&
                    (!i || batch->starts[i] > batch->starts[i - 1]) &&
                    order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM &&
                    order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
                INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

static CUresult copy_batch(const struct batch *batch, size_t *failed, CUstream handle)
{
    struct stream *stream = NULL;
    *failed = SIZE_MAX;
    REQUIRE(handle && handle != CU_STREAM_LEGACY, INVALID_VALUE);
    TRY(stream_find_uncaptured(handle, &stream));
    TRY(check_attributes(batch));
    for (size_t i = 0; i < batch->count; i++) {
        const struct copy copy = linear(batch->to[i], batch->from[i], batch->sizes[i], ANY);
        if (!copy.bytes || copy_check(&copy, stream->context) != CUDA_SUCCESS) {
            *failed = i;
            return CUDA_ERROR_INVALID_VALUE;
        }
    }
    for (size_t i = 0, attribute = 0; i < batch->count; i++) {
        if (attribute + 1 < batch->attribute_count && batch->starts[attribute + 1] == i)
            attribute++;
        struct copy copy = linear(batch->to[i], batch->from[i], batch->sizes[i], ANY);
        copy.batch_position = i;
        copy.reads_at_once = batch->attributes[attribute].srcAccessOrder ==
                             CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
        TRY(copy_submit(&copy, handle));
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
                            size_t *failed, CUstream stream)
{
    ENTER(PLAIN);
    const struct batch batch = {to, from, sizes, count, attributes, starts, attribute_count};
    return copy_batch(&batch, failed ? failed : &(size_t){0}, stream);
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *starts,
                               size_t attribute_count, CUstream stream)
{
    ENTER(PLAIN);
    const struct batch batch = {to, from, sizes, count, attributes, starts, attribute_count};
    return copy_batch(&batch, &(size_t){0}, stream);
}
#endif
