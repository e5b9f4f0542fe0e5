/* Which calls wait for other work, and which of them a graph capture survives. */
#include "tests/standin/probes/probe.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* Far longer than any call that does not wait. */
#define STALL_SECONDS 0.2

enum {
    SMALL_BYTES = 256
};

/* A global-mode capture, which forbids the most. */
typedef struct {
    const char *description;
    unsigned stream_flags;
    bool is_another_threads;
} capture_kind;

static const capture_kind capture_kinds[] = {
    {"a non-blocking stream's capture", CU_STREAM_NON_BLOCKING, false},
    {"a blocking stream's capture", CU_STREAM_DEFAULT, false},
    {"another thread's capture", CU_STREAM_NON_BLOCKING, true},
};

/* The one capture that runs at a time. */
static struct {
    const capture_kind *kind;
    CUcontext context;
    CUstream stream;
    CUdeviceptr target;
    pthread_t thread;
    pthread_barrier_t turn; /* with that thread: once when it has begun, and once to end it */
    bool survived;
} capture;

static void begin_on_this_thread(void)
{
    MUST(FUNCTION(StreamBeginCapture, 10010)(capture.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cu.MemsetD8Async(capture.target, 0, SMALL_BYTES, capture.stream));
}

static void end_on_this_thread(void)
{
    CUgraph graph = NULL;
    capture.survived =
        FUNCTION(StreamEndCapture, 10000)(capture.stream, &graph) == CUDA_SUCCESS && graph;
}

static void *capture_between_turns(void *unused)
{
    MUST(cu.CtxSetCurrent(capture.context));
    begin_on_this_thread();
    pthread_barrier_wait(&capture.turn);
    pthread_barrier_wait(&capture.turn);
    end_on_this_thread();
    return unused;
}

static void begin_capture(const capture_kind *kind)
{
    capture.kind = kind;
    capture.context = make_current(0);
    capture.target = device_memory(SMALL_BYTES);
    MUST(cu.StreamCreate(&capture.stream, kind->stream_flags));
    if (!kind->is_another_threads) {
        begin_on_this_thread();
        return;
    }
    pthread_barrier_init(&capture.turn, NULL, 2);
    if (pthread_create(&capture.thread, NULL, capture_between_turns, NULL) != 0)
        stop(CONTRADICTS, "cannot start a thread");
    pthread_barrier_wait(&capture.turn);
}

static bool capture_ends_well(void)
{
    if (capture.kind->is_another_threads) {
        pthread_barrier_wait(&capture.turn);
        pthread_join(capture.thread, NULL);
        pthread_barrier_destroy(&capture.turn);
    } else {
        end_on_this_thread();
    }
    return capture.survived;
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

static CUresult ask_for_id(CUstream stream)
{
    return cu.StreamGetId(stream, &(unsigned long long){0});
}

static CUresult ask_for_legacy_id(CUstream stream)
{
    (void)stream;
    return ask_for_id(NULL);
}

static CUresult ask_for_context(CUstream stream)
{
    return FUNCTION(StreamGetCtx, 9020)(stream, &(CUcontext){NULL});
}

static CUresult ask_whether_capturing(CUstream stream)
{
    return driver_is_capturing(&cu, stream, &(bool){false});
}

static CUresult ask_whether_legacy_is_capturing(CUstream stream)
{
    (void)stream;
    return ask_whether_capturing(NULL);
}

typedef struct {
    const char *name;
    CUresult (*make)(CUstream stream);
    bool on_capturing_stream;
    bool is_relied_on; /* otherwise gpubuf avoids the call during a capture */
} call_in_capture;

static void try_during_capture(const call_in_capture *call, const capture_kind *kind)
{
    ask("Does %s survive a relaxed-mode %s?", kind->description, call->name);
    CUstream other = new_stream();
    begin_capture(kind);
    const CUresult result = call->make(call->on_capturing_stream ? capture.stream : other);
    const bool survived = capture_ends_well();
    if (result == CUDA_ERROR_NOT_SUPPORTED && survived) {
        answer(SKIPPED, "the call is not supported");
        return;
    }
    const outcome judged = survived && result == CUDA_SUCCESS ? AS_ASSUMED : CONTRADICTS;
    answer(call->is_relied_on ? judged : MEASURED, "%s; the call gave %s", survived ? "yes" : "no",
           result_name(result));
}

void probe_capture_survival(void)
{
    static const call_in_capture calls[] = {
        {"cuMemFree", free_device, false, true},
        {"cuMemFreeHost", free_locked, false, true},
        {"cuMemHostRegister", register_host, false, true},
        {"cuMemHostUnregister", unregister_host, false, true},
        {"cuMemUnmap", unmap, false, true},
        {"prefetch on another stream", prefetch, false, true},
        {"batched copy on another stream", batch, false, true},
        {"cuStreamIsCapturing of its stream", ask_whether_capturing, true, true},
        {"cuStreamIsCapturing of the legacy stream", ask_whether_legacy_is_capturing, false, true},
        {"cuStreamGetCtx of its stream", ask_for_context, true, false},
        {"cuStreamGetId of its stream", ask_for_id, true, false},
        {"cuStreamGetId of the legacy stream", ask_for_legacy_id, false, false},
        {"prefetch on its stream", prefetch, true, false},
        {"batched copy on its stream", batch, true, false},
    };
    enter_relaxed_mode();
    for (size_t i = 0; i < COUNT(calls); i++)
        for (size_t kind = 0; kind < COUNT(capture_kinds); kind++)
            try_during_capture(&calls[i], &capture_kinds[kind]);
}

static CUresult free_small_block(CUstream stream)
{
    (void)stream;
    return cu.MemFree(device_memory(SMALL_BYTES));
}

/* `kind` is NULL for no capture. */
static void check_that_it_waits(const char *name, CUresult (*call)(CUstream),
                                const capture_kind *kind)
{
    ask("Does %s wait for a destroyed stream's work%s%s?", name, kind ? ", and spare " : "",
        kind ? kind->description : "");
    CUstream busy = new_stream();
    if (kind)
        begin_capture(kind);
    stall(busy);
    MUST(cu.StreamDestroy(busy));
    resume_soon(STALL_SECONDS);
    const CUresult result = call(NULL);
    const bool waited = had_resumed();
    const bool survived = !kind || capture_ends_well();
    if (result != CUDA_SUCCESS || !survived)
        answer(CONTRADICTS, "it gave %s%s", result_name(result),
               survived ? "" : ", and the capture was lost");
    else
        answer(waited ? AS_ASSUMED : CONTRADICTS, waited ? "yes" : "no");
}

/* The framework hooks and DLPack's deleter wait for a device in these two ways. */
void probe_frees_wait(void)
{
    enter_relaxed_mode();
    device_memory(SMALL_BYTES); /* so that the driver keeps the block that the next one lies in */
    for (size_t i = 0; i <= COUNT(capture_kinds); i++) {
        const capture_kind *kind = i ? &capture_kinds[i - 1] : NULL;
        check_that_it_waits("cuMemFree of 256 bytes", free_small_block, kind);
        check_that_it_waits("cuMemFreeHost of 4 MiB", free_locked, kind);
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

/* It must wait twice, since a thread that the system held up for once seems to have waited. */
static bool upload_waits(CUdeviceptr device, void *host, size_t bytes, CUstream stream)
{
    for (int round = 0; round < 2; round++) {
        MUST(cu.StreamSynchronize(stream));
        stall(stream);
        resume_soon(STALL_SECONDS / 2);
        MUST(cu.MemcpyAsync(device, driver_address(host), bytes, stream));
        if (!had_resumed())
            return false;
    }
    return true;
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
        if (upload_waits(device, host, bytes, stream))
            stop(MEASURED, "from %zu KiB, trying powers of two", bytes / KIB);
    }
    answer(MEASURED, "from none up to %zu MiB", largest / MIB);
}
