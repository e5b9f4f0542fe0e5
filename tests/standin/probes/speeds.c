/* The speeds that gpubuf's ways of page-locking, staging and mapping were chosen for. */
#include "tests/standin/probes/probe.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE (2 * MIB)

enum {
    REPEATS = 3,
    MAX_THREADS = 12,
    SLOTS_PER_THREAD = 2
};

static double time_host_alloc(size_t bytes)
{
    const double start = seconds_now();
    MUST(cu.MemFreeHost(locked_memory(bytes)));
    return seconds_now() - start;
}

static double time_registering_huge_pages(size_t bytes)
{
    const double start = seconds_now();
    char *mapping = pageable_memory(bytes + HUGE_PAGE);
    char *aligned = mapping + -(uintptr_t)mapping % HUGE_PAGE;
    (void)madvise(aligned, bytes, MADV_HUGEPAGE);
    MUST(cu.MemHostRegister(aligned, bytes,
                            CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    MUST(cu.MemHostUnregister(aligned));
    munmap(mapping, bytes + HUGE_PAGE);
    return seconds_now() - start;
}

void probe_page_locking_speed(void)
{
    const size_t mebibytes = full_or_rehearsal(256, 4);
    double allocating[REPEATS];
    double registering[REPEATS];
    ask("Is registering untouched huge pages twice as fast as cuMemHostAlloc, freeing included?");
    for (size_t i = 0; i < REPEATS; i++) {
        allocating[i] = time_host_alloc(mebibytes * MIB) * 1e3 / (double)mebibytes;
        registering[i] = time_registering_huge_pages(mebibytes * MIB) * 1e3 / (double)mebibytes;
    }
    const double allocated = median(allocating, REPEATS);
    const double registered = median(registering, REPEATS);
    answer(MEASURED, "%.2f times as fast: %.3f against %.3f ms for each MiB",
           allocated / registered, registered, allocated);
}

/* One thread's part of a pageable transfer: every `step` bytes, one slot's worth. */
typedef struct {
    pthread_t thread;
    CUcontext context;
    CUstream stream;
    char *slots[SLOTS_PER_THREAD];
    CUevent copied[SLOTS_PER_THREAD];
    char *host;
    CUdeviceptr device;
    size_t first, step, end, slot_bytes;
} share;

static void *upload_share(void *argument)
{
    const share *mine = argument;
    MUST(cu.CtxSetCurrent(mine->context));
    for (size_t at = mine->first, turn = 0; at < mine->end; at += mine->step, turn++) {
        const size_t slot = turn % SLOTS_PER_THREAD;
        MUST(cu.EventSynchronize(mine->copied[slot]));
        memcpy(mine->slots[slot], mine->host + at, mine->slot_bytes);
        MUST(cu.MemcpyAsync(mine->device + at, driver_address(mine->slots[slot]), mine->slot_bytes,
                            mine->stream));
        MUST(cu.EventRecord(mine->copied[slot], mine->stream));
    }
    return NULL;
}

static void fetch_into_slot(const share *mine, size_t at, size_t slot)
{
    if (at >= mine->end)
        return;
    MUST(cu.MemcpyAsync(driver_address(mine->slots[slot]), mine->device + at, mine->slot_bytes,
                        mine->stream));
    MUST(cu.EventRecord(mine->copied[slot], mine->stream));
}

static void *download_share(void *argument)
{
    const share *mine = argument;
    MUST(cu.CtxSetCurrent(mine->context));
    fetch_into_slot(mine, mine->first, 0);
    for (size_t at = mine->first, turn = 0; at < mine->end; at += mine->step, turn++) {
        const size_t slot = turn % SLOTS_PER_THREAD;
        fetch_into_slot(mine, at + mine->step, (turn + 1) % SLOTS_PER_THREAD);
        MUST(cu.EventSynchronize(mine->copied[slot]));
        memcpy(mine->host + at, mine->slots[slot], mine->slot_bytes);
    }
    return NULL;
}

static double gigabytes_per_second(void *(*transfer)(void *), share *shares, size_t threads,
                                   size_t slot_bytes)
{
    double rates[REPEATS];
    for (size_t repeat = 0; repeat < REPEATS; repeat++) {
        const double start = seconds_now();
        for (size_t i = 0; i < threads; i++) {
            shares[i].slot_bytes = slot_bytes;
            shares[i].first = i * slot_bytes;
            shares[i].step = threads * slot_bytes;
            if (pthread_create(&shares[i].thread, NULL, transfer, &shares[i]) != 0)
                stop(SKIPPED, "cannot start %zu threads", threads);
        }
        for (size_t i = 0; i < threads; i++)
            pthread_join(shares[i].thread, NULL);
        MUST(cu.StreamSynchronize(shares->stream));
        rates[repeat] = (double)shares->end / (seconds_now() - start) / 1e9;
    }
    return median(rates, REPEATS);
}

void probe_staging_speed(void)
{
    static const size_t thread_counts[] = {1, 4, 8, MAX_THREADS};
    const size_t bytes = full_or_rehearsal(512 * MIB, 8 * MIB);
    const share common = {.context = make_current(0),
                          .stream = new_stream(),
                          .host = memset(pageable_memory(bytes), 1, bytes),
                          .device = device_memory(bytes),
                          .end = bytes};
    share shares[MAX_THREADS];
    for (size_t i = 0; i < MAX_THREADS; i++) {
        shares[i] = common;
        for (size_t slot = 0; slot < SLOTS_PER_THREAD; slot++) {
            shares[i].slots[slot] = locked_memory(4 * MIB);
            shares[i].copied[slot] = new_event();
        }
    }
    for (size_t i = 0; i < COUNT(thread_counts); i++) {
        const size_t threads = thread_counts[i];
        ask("Do staging slots of 2 MiB move pageable memory as fast as those of 4, with %zu %s?",
            threads, threads == 1 ? "thread" : "threads");
        const double up_2 = gigabytes_per_second(upload_share, shares, threads, 2 * MIB);
        const double up_4 = gigabytes_per_second(upload_share, shares, threads, 4 * MIB);
        const double down_2 = gigabytes_per_second(download_share, shares, threads, 2 * MIB);
        const double down_4 = gigabytes_per_second(download_share, shares, threads, 4 * MIB);
        answer(MEASURED, "up %.1f against %.1f GB/s, down %.1f against %.1f GB/s", up_2, up_4,
               down_2, down_4);
    }
}

/* Microseconds to map and unmap one piece, or the refusal. */
static CUresult time_mapping(const CUmemAllocationProp *properties, int device_count,
                             size_t piece_bytes, double *out)
{
    enum {
        PIECES = 16
    };
    CUdeviceptr base = 0;
    double times[REPEATS];
    MUST(cu.MemAddressReserve(&base, PIECES * piece_bytes, 0, 0, 0));
    for (size_t repeat = 0; repeat < REPEATS; repeat++) {
        const double start = seconds_now();
        for (size_t i = 0; i < PIECES; i++) {
            const CUresult result =
                map_piece(base + i * piece_bytes, piece_bytes, properties, device_count);
            if (result != CUDA_SUCCESS)
                return result;
        }
        for (size_t i = 0; i < PIECES; i++)
            MUST(cu.MemUnmap(base + i * piece_bytes, piece_bytes));
        times[repeat] = (seconds_now() - start) * 1e6 / PIECES;
    }
    *out = median(times, REPEATS);
    return CUDA_SUCCESS;
}

static void answer_mapping_cost(const char *kind, bool is_offered, CUmemAllocationProp properties,
                                int device_count)
{
    const size_t granule = mapping_granule();
    double small = 0;
    double large = 0;
    ask("What does it cost to map and unmap a piece that is %s?", kind);
    if (!is_offered) {
        answer(SKIPPED, "the machine does not offer that");
        return;
    }
    CUresult result = time_mapping(&properties, device_count, granule, &small);
    if (result == CUDA_SUCCESS)
        result = time_mapping(&properties, device_count, 16 * granule, &large);
    if (result == CUDA_SUCCESS)
        answer(MEASURED, "%.0f us for %zu MiB, %.0f us for %zu MiB", small, granule / MIB, large,
               16 * granule / MIB);
    else
        answer(DIFFERS_HARMLESSLY, "it is offered, and refused: %s", result_name(result));
}

void probe_mapping_cost(void)
{
    const bool has_rdma = HAS(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    const bool has_export = HAS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    const CUmemAllocationProp plain = memory_on(0);
    CUmemAllocationProp rdma = plain;
    rdma.allocFlags.gpuDirectRDMACapable = 1;
    CUmemAllocationProp exportable = plain;
    exportable.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAllocationProp both = exportable;
    both.allocFlags = rdma.allocFlags;
    int devices = 1;
    while (devices < cu.device_count && are_peers(devices, 0))
        devices++;

    answer_mapping_cost("plain", true, plain, 1);
    answer_mapping_cost("RDMA-capable", has_rdma, rdma, 1);
    answer_mapping_cost("exportable", has_export, exportable, 1);
    answer_mapping_cost("RDMA-capable and exportable", has_rdma && has_export, both, 1);
    answer_mapping_cost("open to one peer", devices > 1, plain, 2);
    answer_mapping_cost("open to every peer", devices > 2, plain, devices);
}
