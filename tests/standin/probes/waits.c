/* Which calls wait for other work, and which of them a graph capture survives. */
#include "tests/standin/probes/probe.h"

#include <string.h>
#include <unistd.h>

/* Far longer than any call that does not wait. */
#define STALL_SECONDS 0.2

enum {
    SMALL_BYTES = 256
};

static CUstream begin_capture(void)
{
    const CUdeviceptr target = device_memory(SMALL_BYTES);
    CUstream stream = new_stream();
    MUST(FUNCTION(StreamBeginCapture, 10010)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cu.MemsetD8Async(target, 0, SMALL_BYTES, stream));
    return stream;
}

static bool capture_ends_well(CUstream stream)
{
    CUgraph graph = NULL;
    return FUNCTION(StreamEndCapture, 10000)(stream, &graph) == CUDA_SUCCESS && graph;
}

static void enter_relaxed_mode(void)
{
    MUST(
        cu.ThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
}

/* Each of these makes what its call needs, and makes the call. They run in relaxed mode. */

static CUresult free_device(CUstream stream)
{
    (void)stream;
    return cu.MemFree(device_memory(4 * MIB));
}

static CUresult free_locked(CUstream stream)
{
    (void)stream;
    return cu.MemFreeHost(locked_memory(4 * MIB));
}

static CUresult register_host(CUstream stream)
{
    (void)stream;
    return cu.MemHostRegister(pageable_memory(MIB), MIB, 0);
}

static CUresult unregister_host(CUstream stream)
{
    (void)stream;
    void *block = pageable_memory(MIB);
    const CUresult result = cu.MemHostRegister(block, SMALL_BYTES, 0);
    return result == CUDA_SUCCESS ? cu.MemHostUnregister(block) : result;
}

static CUresult unmap(CUstream stream)
{
    (void)stream;
    if (!HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;
    const size_t granule = mapping_granule();
    const CUmemAllocationProp properties = memory_on(0);
    CUdeviceptr base = 0;
    MUST(cu.MemAddressReserve(&base, granule, 0, 0, 0));
    MUST(map_piece(base, granule, &properties, 1));
    return cu.MemUnmap(base, granule);
}

static CUresult prefetch(CUstream stream)
{
    if (!HAS(CONCURRENT_MANAGED_ACCESS))
        return CUDA_ERROR_NOT_SUPPORTED;
    CUdeviceptr managed = 0;
    MUST(cu.MemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    return cu.MemPrefetchAsync(managed, MIB, 0, stream);
}

static CUresult batch(CUstream stream)
{
    const CUdeviceptr base = device_memory(MIB);
    return copy_batch((CUdeviceptr[]){base, base + 2 * KIB},
                      (CUdeviceptr[]){base + 4 * KIB, base + 6 * KIB}, (size_t[]){KIB, KIB}, 2,
                      stream);
}

/* Gives the call another stream than the capturing one, unless `is_captured`. */
static void try_during_capture(CUresult (*call)(CUstream), bool is_captured)
{
    CUstream other = new_stream();
    CUstream capturing = begin_capture();
    const CUresult result = call(is_captured ? capturing : other);
    const bool survived = capture_ends_well(capturing);
    if (result == CUDA_ERROR_NOT_SUPPORTED && survived) {
        answer(SKIPPED, "the call is not supported");
        return;
    }
    const outcome judged = survived && result == CUDA_SUCCESS ? AS_ASSUMED : CONTRADICTS;
    /* gpubuf queues neither call on a capturing stream, so any answer will do there. */
    answer(is_captured ? MEASURED : judged, "%s; the call gave %s", survived ? "yes" : "no",
           result_name(result));
}

void probe_capture_survival(void)
{
    static const struct {
        const char *name;
        CUresult (*call)(CUstream stream);
        bool is_captured;
    } calls[] = {
        {"cuMemFree", free_device, false},
        {"cuMemFreeHost", free_locked, false},
        {"cuMemHostRegister", register_host, false},
        {"cuMemHostUnregister", unregister_host, false},
        {"cuMemUnmap", unmap, false},
        {"prefetch on another stream", prefetch, false},
        {"batched copy on another stream", batch, false},
        {"prefetch on the capturing stream", prefetch, true},
        {"batched copy on the capturing stream", batch, true},
    };
    enter_relaxed_mode();
    for (size_t i = 0; i < COUNT(calls); i++) {
        ask("Does a capture survive a relaxed-mode %s?", calls[i].name);
        try_during_capture(calls[i].call, calls[i].is_captured);
    }
}

static CUresult free_small_block(CUstream stream)
{
    (void)stream;
    return cu.MemFree(device_memory(SMALL_BYTES));
}

static void check_that_it_waits(CUresult (*call)(CUstream), bool during_capture)
{
    CUstream busy = new_stream();
    CUstream capturing = during_capture ? begin_capture() : NULL;
    stall(busy);
    MUST(cu.StreamDestroy(busy));
    resume_soon(STALL_SECONDS);
    const CUresult result = call(NULL);
    const bool waited = had_resumed();
    const bool survived = !capturing || capture_ends_well(capturing);
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        answer(SKIPPED, "the call is not supported");
    else if (result != CUDA_SUCCESS || !survived)
        answer(CONTRADICTS, "it gave %s%s", result_name(result),
               survived ? "" : ", and the capture was lost");
    else
        answer(waited ? AS_ASSUMED : CONTRADICTS, waited ? "yes" : "no");
}

/* The framework hooks and DLPack's deleter wait for a device in these two ways. */
void probe_frees_wait(void)
{
    enter_relaxed_mode();
    for (int during_capture = 0; during_capture < 2; during_capture++) {
        const char *when = during_capture ? ", while another stream captures" : "";
        ask("Does cuMemHostUnregister of %d bytes wait for a destroyed stream's work%s?",
            SMALL_BYTES, when);
        check_that_it_waits(unregister_host, during_capture);
        ask("Does cuMemFree of %d bytes wait for a destroyed stream's work%s?", SMALL_BYTES, when);
        check_that_it_waits(free_small_block, during_capture);
    }
}

static size_t count_unfinished(const CUevent *events, size_t count)
{
    size_t unfinished = 0;
    for (size_t i = 0; i < count; i++)
        unfinished += cu.EventQuery(events[i]) != CUDA_SUCCESS;
    return unfinished;
}

void probe_shared_queues(void)
{
    enum {
        STREAMS = 12,
        OTHERS = STREAMS - 1
    };
    ask("With %d streams, does a stalled one delay the others?", STREAMS);
    const CUdeviceptr memory = device_memory(STREAMS * KIB);
    CUstream streams[STREAMS];
    CUevent finished[STREAMS];
    for (size_t i = 0; i < STREAMS; i++) {
        streams[i] = new_stream();
        finished[i] = new_event();
        /* A first memset may load a kernel, which would wait for the stall. */
        MUST(cu.MemsetD8Async(memory + i * KIB, 0, KIB, streams[i]));
        MUST(cu.StreamSynchronize(streams[i]));
    }
    stall(streams[0]);
    for (size_t i = 0; i < STREAMS; i++) {
        MUST(cu.MemsetD8Async(memory + i * KIB, 1, KIB, streams[i]));
        MUST(cu.EventRecord(finished[i], streams[i]));
    }
    const double start = seconds_now();
    while (count_unfinished(finished + 1, OTHERS) && seconds_now() - start < 5 * STALL_SECONDS)
        usleep(100);
    const size_t delayed = count_unfinished(finished + 1, OTHERS);
    resume();
    answer(MEASURED, "it delays %zu of the other %d", delayed, OTHERS);
}

void probe_pageable_upload(void)
{
    const size_t largest = 64 * MIB;
    ask("From what size does a pageable upload wait for its stream's earlier work?");
    const CUdeviceptr device = device_memory(largest);
    void *host = memset(pageable_memory(largest), 1, largest);
    CUstream stream = new_stream();
    MUST(cu.MemcpyAsync(device, driver_address(host), largest, stream)); /* sets up its staging */
    for (size_t bytes = 4 * KIB; bytes <= largest; bytes *= 2) {
        MUST(cu.StreamSynchronize(stream));
        stall(stream);
        resume_soon(STALL_SECONDS / 2);
        MUST(cu.MemcpyAsync(device, driver_address(host), bytes, stream));
        if (had_resumed())
            stop(MEASURED, "from %zu KiB, trying powers of two", bytes / KIB);
    }
    answer(MEASURED, "from none up to %zu MiB", largest / MIB);
}
