/* Which copies work on mapped memory, and whether batched copies keep working. */
#include "tests/standin/probes/probe.h"

#include <string.h>

/* The rows lie on both sides of the seam between two mappings, and one lies across it. The pitch
   is one that cuMemAllocPitch would not choose. */
enum {
    ROWS = 9,
    PLANES = 3,
    WIDTH = 200,
    PITCH = 260,
    AREA = ROWS * PITCH,
    BEFORE_SEAM = ROWS / 2 * PITCH + WIDTH / 2,
    GAP_BYTE = 0xEE,
    ROW_BYTE = 0x11
};

typedef CUresult row_writer(CUdeviceptr to, CUdeviceptr from, CUstream stream);

static CUresult copy_2d(CUdeviceptr to, CUdeviceptr from, CUstream stream)
{
    const CUDA_MEMCPY2D plane = driver_plane(&(gpubuf_move){.to = driver_pointer(to),
                                                            .from = driver_pointer(from),
                                                            .bytes = WIDTH,
                                                            .rows = ROWS,
                                                            .to_pitch = PITCH,
                                                            .from_pitch = PITCH});
    return cu.Memcpy2DAsync(&plane, stream);
}

static CUresult copy_3d(CUdeviceptr to, CUdeviceptr from, CUstream stream)
{
    const CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .srcDevice = from,
                               .srcPitch = PITCH,
                               .srcHeight = ROWS / PLANES,
                               .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                               .dstDevice = to,
                               .dstPitch = PITCH,
                               .dstHeight = ROWS / PLANES,
                               .WidthInBytes = WIDTH,
                               .Height = ROWS / PLANES,
                               .Depth = PLANES};
    return FUNCTION(Memcpy3DAsync, 3020)(&box, stream);
}

static CUresult copy_batched(CUdeviceptr to, CUdeviceptr from, CUstream stream)
{
    CUdeviceptr targets[ROWS];
    CUdeviceptr sources[ROWS];
    size_t sizes[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        targets[row] = to + row * PITCH;
        sources[row] = from + row * PITCH;
        sizes[row] = WIDTH;
    }
    return copy_batch(targets, sources, sizes, ROWS, stream);
}

static CUresult copy_row_by_row(CUdeviceptr to, CUdeviceptr from, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t row = 0; row < ROWS && result == CUDA_SUCCESS; row++)
        result = cu.MemcpyAsync(to + row * PITCH, from + row * PITCH, WIDTH, stream);
    return result;
}

static CUresult fill_2d(CUdeviceptr to, CUdeviceptr from, CUstream stream)
{
    (void)from;
    return cu.MemsetD2D32Async(to, PITCH, ROW_BYTE * 0x01010101U, WIDTH / 4, ROWS, stream);
}

/* gpubuf goes row by row after a refusal. It has no way round a refused plain copy. */
static const struct method {
    const char *name;
    row_writer *write;
    outcome if_refused;
    bool is_fill;
} methods[] = {
    {"Do plain copies", copy_row_by_row, CONTRADICTS, false},
    {"Does a 2D copy", copy_2d, DIFFERS_HARMLESSLY, false},
    {"Does a 3D copy", copy_3d, DIFFERS_HARMLESSLY, false},
    {"Does a batched copy", copy_batched, DIFFERS_HARMLESSLY, false},
    {"Does a 2D memset", fill_2d, DIFFERS_HARMLESSLY, true},
};

static uint8_t source_byte(size_t at)
{
    return (uint8_t)(at % 199); /* never GAP_BYTE, and different in each row */
}

static void try_method(const struct method *method, CUdeviceptr to, CUdeviceptr from,
                       CUstream stream)
{
    uint8_t bytes[AREA];
    for (size_t at = 0; at < AREA; at++)
        bytes[at] = source_byte(at);
    MUST(cu.MemcpyAsync(from, driver_address(bytes), AREA, stream));
    MUST(cu.StreamSynchronize(stream));
    memset(bytes, GAP_BYTE, AREA);
    MUST(cu.MemcpyAsync(to, driver_address(bytes), AREA, stream));
    const CUresult result = method->write(to, from, stream);
    MUST(cu.MemcpyAsync(driver_address(bytes), to, AREA, stream));
    MUST(cu.StreamSynchronize(stream));

    size_t wrong = 0;
    for (size_t at = 0; at < AREA; at++) {
        const uint8_t in_row = method->is_fill ? ROW_BYTE : source_byte(at);
        wrong += bytes[at] != (at % PITCH < WIDTH ? in_row : GAP_BYTE);
    }
    if (result == CUDA_ERROR_NOT_SUPPORTED && method->write == copy_batched)
        answer(SKIPPED, "the driver has no batched copies");
    else if (result != CUDA_SUCCESS)
        answer(result == CUDA_ERROR_INVALID_VALUE ? method->if_refused : CONTRADICTS, "no: %s",
               result_name(result));
    else if (wrong)
        answer(CONTRADICTS, "it succeeds, and %zu bytes are wrong", wrong);
    else
        answer(AS_ASSUMED, "yes");
}

static void try_all_methods(const char *route, CUdeviceptr to, CUdeviceptr from, bool with_fill)
{
    CUstream stream = new_stream();
    for (size_t i = 0; i < COUNT(methods); i++) {
        if (methods[i].is_fill && !with_fill)
            continue;
        ask("%s work across two mappings, %s?", methods[i].name,
            methods[i].is_fill ? "on the stream's own GPU" : route);
        try_method(&methods[i], to, from, stream);
    }
}

static CUdeviceptr area_across_mappings(CUdevice owner, int devices_with_access)
{
    const size_t granule = mapping_granule();
    const CUmemAllocationProp properties = memory_on(owner);
    CUdeviceptr base = 0;
    MUST(cu.MemAddressReserve(&base, 2 * granule, 0, 0, 0));
    MUST(map_piece(base, granule, &properties, devices_with_access));
    MUST(map_piece(base + granule, granule, &properties, devices_with_access));
    return base + granule - BEFORE_SEAM;
}

void probe_copies_across_mappings(void)
{
    const CUdeviceptr device = area_across_mappings(0, 1);
    const CUdeviceptr host = driver_address(locked_memory(AREA));
    try_all_methods("from the host", device, host, true);
    try_all_methods("to the host", host, device, false);
    try_all_methods("within a GPU", device, area_across_mappings(0, 1), false);
}

void probe_copies_between_gpus(void)
{
    ask("Does a peer stay without a context when it is given access to a mapping?");
    if (!are_peers(0, 1) || !are_peers(1, 0))
        stop(SKIPPED, "devices 0 and 1 are not two GPUs that are peers");
    const CUdeviceptr near = area_across_mappings(0, 2);
    int active = 0;
    MUST(FUNCTION(DevicePrimaryCtxGetState, 7000)(1, &(unsigned){0}, &active));
    answer(active ? DIFFERS_HARMLESSLY : AS_ASSUMED, active ? "no" : "yes");

    make_current(1);
    const CUdeviceptr far = area_across_mappings(1, 2);
    make_current(0);
    try_all_methods("from another GPU", near, far, true);
    try_all_methods("to another GPU", far, near, false);
}

void probe_many_batches(void)
{
    enum {
        COPIES = 256,
        BYTES = 64,
        STRIDE = 2 * BYTES, /* so that the driver cannot merge them */
        BATCHES_PER_WAIT = 100,
        SECONDS = 22 /* leaves time to tell a hang from a slow run */
    };
    const size_t wanted = full_or_rehearsal(100000, BATCHES_PER_WAIT);
    ask("Do %zu batches of %d copies complete?", wanted, COPIES);
    const CUdeviceptr device = device_memory((size_t)COPIES * STRIDE);
    const CUdeviceptr host = driver_address(locked_memory((size_t)COPIES * STRIDE));
    CUstream stream = new_stream();
    CUdeviceptr on_device[COPIES];
    CUdeviceptr on_host[COPIES];
    size_t sizes[COPIES];
    for (size_t i = 0; i < COPIES; i++) {
        on_device[i] = device + i * STRIDE;
        on_host[i] = host + i * STRIDE;
        sizes[i] = BYTES;
    }
    const double start = seconds_now();
    size_t done = 0;
    while (done < wanted && seconds_now() - start < SECONDS) {
        for (size_t i = 0; i < BATCHES_PER_WAIT; i += 2, done += 2) {
            MUST(copy_batch(on_device, on_host, sizes, COPIES, stream));
            MUST(copy_batch(on_host, on_device, sizes, COPIES, stream));
        }
        MUST(cu.StreamSynchronize(stream));
    }
    if (done == wanted)
        answer(AS_ASSUMED, "yes, in %.1f s", seconds_now() - start);
    else
        answer(MEASURED, "%zu did, without a hang, in the %d s allowed", done, SECONDS);
}
