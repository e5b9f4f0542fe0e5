/* Reserves device addresses, and maps memory there that other libraries and devices can use too. */
#include "plugins/strategy/pinned/vmm.h"

#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"

#include <stdlib.h>

/* Ways in which mapped memory can be shared, which must be asked for when it is created. */
enum {
    SHARE_BY_RDMA = 1,       /* without it, UCX takes a path hundreds of times slower */
    SHARE_BY_DESCRIPTOR = 2, /* without it, NCCL does not register the memory */
    SHARE_BY_FABRIC = 4      /* NCCL wants this too, where the device has it */
};

/* Toolkits before 12.3 do not name these. */
enum {
    ATTRIBUTE_FABRIC_SUPPORTED = 128,
    HANDLE_TYPE_FABRIC = 8
};

/* Found out on first use. Two threads that do so at once find the same. */
typedef struct vmm_device {
    atomic_bool is_known;
    atomic_size_t granularity;
    atomic_uint sharing; /* SHARE_ bits that the device claims, and has not refused */
} vmm_device;

typedef struct reservation {
    LIST_ENTRY(reservation) link;
    CUdeviceptr base;
    size_t granularity, granules;
    int device;
    atomic_size_t stuck_pieces;
    /* For each granule, the length of the piece that starts there, or 0; and perhaps STUCK. */
    _Atomic(uint32_t) piece_granules[];
} reservation;

/*
 * Marks a piece that its user has given up, but whose unmapping failed. If it is still mapped, it
 * is in the way of every later mapping there, so the next one takes it out first.
 */
#define STUCK (UINT32_C(1) << 31)

gpubuf_status vmm_init(vmm *memory, cuda_instance *cuda, const peer_table *peers)
{
    *memory = (vmm){.cuda = cuda,
                    .peers = peers,
                    .devices = calloc((size_t)cuda->driver.device_count, sizeof(vmm_device)),
                    .stuck_lock = MUTEX_INITIALIZER(RANK_CUDA),
                    .lock = MUTEX_INITIALIZER(RANK_CUDA)};
    return memory->devices ? GPUBUF_OK
                           : cuda->services->fail(GPUBUF_ERROR_SYSTEM,
                                                  "out of host memory for the list of devices");
}

static CUmemAllocationProp properties_of(int device, unsigned sharing)
{
    const unsigned handle_types =
        (sharing & SHARE_BY_DESCRIPTOR ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0) |
        (sharing & SHARE_BY_FABRIC ? HANDLE_TYPE_FABRIC : 0);
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = (CUmemAllocationHandleType)handle_types,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                                 .allocFlags.gpuDirectRDMACapable = sharing & SHARE_BY_RDMA};
}

/* Sets `bit` in `bits` if the device has the attribute. An older driver may not know it. */
static gpubuf_status add_if_supported(const cuda_instance *cuda, int device, int attribute,
                                      unsigned bit, unsigned *bits)
{
    int supported = 0;
    const CUresult result = cuda->driver.DeviceGetAttribute(
        &supported, (CUdevice_attribute)attribute, cuda->devices[device].handle);
    if (result != CUDA_ERROR_INVALID_VALUE) {
        TRY(cuda_check(cuda, "cuDeviceGetAttribute", result));
        *bits |= supported ? bit : 0;
    }
    return GPUBUF_OK;
}

static gpubuf_status learn_device(const vmm *memory, int device)
{
    const cuda_instance *cuda = memory->cuda;
    int supported = 0;
    size_t granularity = 0;
    unsigned sharing = 0;
    TRY(CUDA_CALL(cuda, DeviceGetAttribute, &supported,
                  CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                  cuda->devices[device].handle));
    if (supported) {
        TRY(add_if_supported(cuda, device,
                             CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                             SHARE_BY_RDMA, &sharing));
        TRY(add_if_supported(cuda, device,
                             CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                             SHARE_BY_DESCRIPTOR, &sharing));
        TRY(add_if_supported(cuda, device, ATTRIBUTE_FABRIC_SUPPORTED, SHARE_BY_FABRIC, &sharing));
        /* NCCL registers only multiples of the recommended granularity. */
        const CUmemAllocationProp plain = properties_of(device, 0);
        TRY(CUDA_CALL(cuda, MemGetAllocationGranularity, &granularity, &plain,
                      CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    }
    memory->devices[device].granularity = granularity;
    memory->devices[device].sharing = sharing;
    memory->devices[device].is_known = true;
    return GPUBUF_OK;
}

gpubuf_status vmm_granularity(const vmm *memory, int device, size_t *out)
{
    if (!memory->devices[device].is_known) {
        TRY(learn_device(memory, device));
    }
    *out = memory->devices[device].granularity;
    return GPUBUF_OK;
}

static gpubuf_status reserve_on(vmm *memory, int device, size_t bytes, gpubuf_block *out)
{
    const cuda_instance *cuda = memory->cuda;
    size_t granularity = 0;
    TRY(vmm_granularity(memory, device, &granularity));
    if (!granularity) {
        return cuda->services->fail(GPUBUF_ERROR_UNSUPPORTED,
                                    "device %d has no virtual memory management", device);
    }
    CUdeviceptr base = 0;
    TRY(CUDA_CALL(cuda, MemAddressReserve, &base, bytes, granularity, 0, 0));
    const size_t granules = bytes / granularity;
    reservation *reserved =
        calloc(1, sizeof(*reserved) + granules * sizeof(reserved->piece_granules[0]));
    if (!reserved) {
        CUDA_RELEASE(cuda, MemAddressFree, base, bytes);
        return cuda->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a reservation");
    }
    reserved->base = base;
    reserved->granularity = granularity;
    reserved->granules = granules;
    reserved->device = device;
    mutex_take(&memory->lock);
    LIST_INSERT_HEAD(&memory->reservations, reserved, link);
    mutex_drop(&memory->lock);
    *out = (gpubuf_block){driver_pointer(base), bytes, reserved, device, GPUBUF_BLOCK_DEVICE};
    return GPUBUF_OK;
}

gpubuf_status vmm_reserve(vmm *memory, int place, size_t bytes, gpubuf_block *out)
{
    cuda_scope scope;
    TRY(cuda_enter(memory->cuda, place, &scope));
    const gpubuf_status status = reserve_on(memory, place, bytes, out);
    cuda_leave(memory->cuda, &scope);
    return status;
}

/* The device's reservation that holds `address`, or NULL. */
static reservation *find_reservation(vmm *memory, int device, CUdeviceptr address)
{
    mutex_take(&memory->lock);
    reservation *reserved = LIST_FIRST(&memory->reservations);
    while (reserved && (reserved->device != device ||
                        address - reserved->base >= reserved->granules * reserved->granularity)) {
        reserved = LIST_NEXT(reserved, link);
    }
    mutex_drop(&memory->lock);
    return reserved;
}

static size_t granule_at(const reservation *reserved, CUdeviceptr address)
{
    return (address - reserved->base) / reserved->granularity;
}

static void unmap_pieces(const cuda_instance *cuda, reservation *reserved, CUdeviceptr start,
                         size_t bytes)
{
    for (size_t at = granule_at(reserved, start); at < granule_at(reserved, start + bytes); at++) {
        const uint32_t granules = reserved->piece_granules[at];
        if (!granules || (granules & STUCK)) {
            continue;
        }
        if (CUDA_RELEASE(cuda, MemUnmap, reserved->base + at * reserved->granularity,
                         granules * reserved->granularity)) {
            reserved->piece_granules[at] = 0;
        } else {
            reserved->stuck_pieces++;
            reserved->piece_granules[at] = granules | STUCK;
        }
    }
}

/* Unmaps what it can. It gives the failure of a piece that stays within `bytes` of `start`. */
static CUresult unmap_stuck_pieces(vmm *memory, reservation *reserved, CUdeviceptr start,
                                   size_t bytes)
{
    CUresult in_the_way = CUDA_SUCCESS;
    if (LIKELY(!reserved->stuck_pieces)) {
        return in_the_way;
    }
    mutex_take(&memory->stuck_lock);
    for (size_t at = 0; at < reserved->granules; at++) {
        const uint32_t granules = reserved->piece_granules[at];
        if (!(granules & STUCK)) {
            continue;
        }
        const CUdeviceptr piece = reserved->base + at * reserved->granularity;
        const size_t piece_bytes = (granules & ~STUCK) * reserved->granularity;
        const CUresult result = memory->cuda->driver.MemUnmap(piece, piece_bytes);
        /* INVALID_VALUE: it had gone, and the first error was left over from earlier work. */
        if (result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE) {
            reserved->piece_granules[at] = 0;
            reserved->stuck_pieces--;
        } else if (piece < start + bytes && start < piece + piece_bytes) {
            in_the_way = result;
        }
    }
    mutex_drop(&memory->stuck_lock);
    return in_the_way;
}

/* Frees a reservation that is in no list, unless stuck pieces keep its addresses in use. */
static void free_reservation(vmm *memory, reservation *reserved)
{
    const size_t bytes = reserved->granules * reserved->granularity;
    cuda_scope scope;
    bool is_stuck = false;
    if (cuda_enter_quietly(memory->cuda, reserved->device, &scope)) {
        const CUresult result = unmap_stuck_pieces(memory, reserved, reserved->base, bytes);
        is_stuck = result != CUDA_SUCCESS && !driver_is_lost(result);
        if (!is_stuck) {
            CUDA_RELEASE(memory->cuda, MemAddressFree, reserved->base, bytes);
        }
        cuda_leave(memory->cuda, &scope);
    }
    if (is_stuck) {
        mutex_take(&memory->lock);
        LIST_INSERT_HEAD(&memory->unfreed, reserved, link);
        mutex_drop(&memory->lock);
    } else {
        free(reserved);
    }
}

void vmm_unreserve(vmm *memory, const gpubuf_block *block)
{
    if (cuda_is_forked(memory->cuda)) {
        return;
    }
    reservation *reserved = block->cookie;
    mutex_take(&memory->lock);
    LIST_REMOVE(reserved, link);
    mutex_drop(&memory->lock);
    free_reservation(memory, reserved);
}

static reservation *take_unfreed(vmm *memory)
{
    mutex_take(&memory->lock);
    reservation *all = LIST_FIRST(&memory->unfreed);
    LIST_INIT(&memory->unfreed);
    mutex_drop(&memory->lock);
    return all;
}

void vmm_trim(vmm *memory)
{
    if (cuda_is_forked(memory->cuda)) {
        return;
    }
    for (reservation *each = take_unfreed(memory), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        free_reservation(memory, each);
    }
}

static void free_records(reservation *first)
{
    for (reservation *each = first, *next; each; each = next) {
        next = LIST_NEXT(each, link);
        free(each);
    }
}

void vmm_fini(vmm *memory)
{
    vmm_trim(memory);
    free_records(LIST_FIRST(&memory->unfreed));
    free_records(LIST_FIRST(&memory->reservations)); /* their work could not be waited for */
    free(memory->devices);
}

/* A device may claim what the system then forbids: fabric handles need an IMEX channel, say. */
static bool is_refusal_to_share(CUresult result)
{
    return result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_NOT_SUPPORTED ||
           result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_DEVICE ||
           result == CUDA_ERROR_SYSTEM_NOT_READY || result == CUDA_ERROR_OPERATING_SYSTEM ||
           result == CUDA_ERROR_ILLEGAL_STATE;
}

/* Asks for each subset of the device's ways to share, the fullest first, and keeps what works. */
static gpubuf_status create_memory(const vmm *memory, int device, size_t bytes,
                                   CUmemGenericAllocationHandle *out)
{
    const cuda_instance *cuda = memory->cuda;
    const unsigned wanted = memory->devices[device].sharing;
    unsigned sharing = wanted;
    for (;;) {
        const CUmemAllocationProp properties = properties_of(device, sharing);
        const CUresult result = cuda->driver.MemCreate(out, bytes, &properties, 0);
        if (!sharing || !is_refusal_to_share(result)) {
            TRY(cuda_check(cuda, "cuMemCreate", result));
            break;
        }
        sharing = (sharing - 1) & wanted; /* the next smaller subset */
    }
    if (sharing != wanted) {
        const unsigned refused = wanted & ~sharing;
        memory->devices[device].sharing = sharing;
        cuda->services->log(cuda->services, GPUBUF_LOG_INFO,
                            "device %d refuses to create memory with:%s%s%s", device,
                            refused & SHARE_BY_RDMA ? " RDMA" : "",
                            refused & SHARE_BY_DESCRIPTOR ? " file descriptors" : "",
                            refused & SHARE_BY_FABRIC ? " fabric handles" : "");
    }
    return GPUBUF_OK;
}

static gpubuf_status map_piece(const vmm *memory, reservation *reserved, CUdeviceptr start,
                               size_t bytes)
{
    assert_no_locks_held();
    const cuda_instance *cuda = memory->cuda;
    CUmemGenericAllocationHandle handle = 0;
    TRY(create_memory(memory, reserved->device, bytes, &handle));
    const gpubuf_status status = CUDA_CALL(cuda, MemMap, start, bytes, 0, handle, 0);
    /* The mapping keeps the memory, and unmapping it is then all that frees it. */
    CUDA_RELEASE(cuda, MemRelease, handle);
    if (!status) {
        reserved->piece_granules[granule_at(reserved, start)] =
            (uint32_t)(bytes / reserved->granularity);
    }
    return status;
}

static gpubuf_status map_pieces(vmm *memory, int device, CUdeviceptr start, size_t bytes,
                                size_t chunk_bytes)
{
    const cuda_instance *cuda = memory->cuda;
    reservation *reserved = find_reservation(memory, device, start);
    if (!reserved || !chunk_bytes || bytes % chunk_bytes || chunk_bytes % reserved->granularity ||
        bytes > reserved->base + reserved->granules * reserved->granularity - start) {
        return cuda->services->fail(
            GPUBUF_ERROR_INVALID, "cannot map %zu bytes: not whole pieces of a reservation", bytes);
    }
    TRY(cuda_check(cuda, "cuMemUnmap", unmap_stuck_pieces(memory, reserved, start, bytes)));
    gpubuf_status status = GPUBUF_OK;
    size_t mapped = 0;
    while (!status && mapped < bytes) {
        status = map_piece(memory, reserved, start + mapped, chunk_bytes);
        mapped += status ? 0 : chunk_bytes;
    }
    if (!status) {
        status = peers_open_mapping(memory->peers, device, start, bytes);
    }
    if (status) {
        unmap_pieces(cuda, reserved, start, mapped);
    }
    return status;
}

gpubuf_status vmm_map(vmm *memory, int place, void *address, size_t bytes, size_t chunk_bytes)
{
    cuda_scope scope;
    TRY(cuda_enter(memory->cuda, place, &scope));
    const gpubuf_status status =
        map_pieces(memory, place, driver_address(address), bytes, chunk_bytes);
    cuda_leave(memory->cuda, &scope);
    return cuda_explain_shortage(memory->cuda, status, place, bytes);
}

void vmm_unmap(vmm *memory, int place, void *address, size_t bytes)
{
    cuda_scope scope;
    if (!cuda_enter_quietly(memory->cuda, place, &scope)) {
        return;
    }
    reservation *reserved = find_reservation(memory, place, driver_address(address));
    if (reserved) {
        unmap_pieces(memory->cuda, reserved, driver_address(address), bytes);
    }
    cuda_leave(memory->cuda, &scope);
}
