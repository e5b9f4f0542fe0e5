/* Reserves and maps device addresses. Peers get access only once they ask: each one slows a map. */
#include "plugins/strategy/pinned/vmm.h"

#include <stdlib.h>

typedef enum peer_state {
    PEER_UNKNOWN,
    PEER_OPEN,
    PEER_IMPOSSIBLE
} peer_state;

typedef struct reservation {
    struct reservation *next;
    CUdeviceptr base;
    size_t granularity, granules;
    int device;
    /* The driver unmaps only whole pieces. For each granule: those of the piece that it starts. */
    uint32_t pieces[];
} reservation;

gpubuf_status vmm_init(vmm *memory, cuda_instance *cuda)
{
    const size_t devices = (size_t)cuda->driver.device_count;
    *memory = (vmm){.cuda = cuda,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .peers = calloc(devices, devices),
                    .access = calloc(devices, sizeof(CUmemAccessDesc))};
    if (!memory->peers || !memory->access) {
        vmm_fini(memory);
        return cuda->services->fail(GPUBUF_ERROR_SYSTEM, "out of heap memory for the peer table");
    }
    return GPUBUF_OK;
}

void vmm_fini(vmm *memory)
{
    free(memory->peers);
    free(memory->access);
}

static unsigned char *peer_of(const vmm *memory, int device, int owner)
{
    return &memory
                ->peers[(size_t)device * (size_t)memory->cuda->driver.device_count + (size_t)owner];
}

static CUmemAllocationProp memory_of(int device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

static CUmemAccessDesc access_for(int device)
{
    return (CUmemAccessDesc){memory_of(device).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

gpubuf_status vmm_granularity(const vmm *memory, int device, size_t *out)
{
    const cuda_instance *cuda = memory->cuda;
    int supported = 0;
    const gpubuf_status status = CUDA_CALL(cuda, DeviceGetAttribute, &supported,
                                           CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                           cuda->devices[device].handle);
    *out = 0;
    if (status || !supported) {
        return status;
    }
    const CUmemAllocationProp kind = memory_of(device);
    return CUDA_CALL(cuda, MemGetAllocationGranularity, out, &kind,
                     CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static gpubuf_status reserve_on(vmm *memory, int device, size_t bytes, gpubuf_block *out)
{
    const cuda_instance *cuda = memory->cuda;
    size_t granularity = 0;
    gpubuf_status status = vmm_granularity(memory, device, &granularity);
    if (status || !granularity) {
        return status ? status
                      : cuda->services->fail(GPUBUF_ERROR_UNSUPPORTED,
                                             "device %d has no virtual memory management", device);
    }
    CUdeviceptr base = 0;
    status = CUDA_CALL(cuda, MemAddressReserve, &base, bytes, granularity, 0, 0);
    if (status) {
        return status;
    }
    const size_t granules = bytes / granularity;
    reservation *range = calloc(1, sizeof(*range) + granules * sizeof(range->pieces[0]));
    if (!range) {
        (void)CUDA_TRY_TWICE(cuda, MemAddressFree, base, bytes);
        return cuda->services->fail(GPUBUF_ERROR_SYSTEM, "out of heap memory for a reservation");
    }
    pthread_mutex_lock(&memory->lock);
    *range = (reservation){memory->reservations, base, granularity, granules, device};
    memory->reservations = range;
    pthread_mutex_unlock(&memory->lock);
    *out = (gpubuf_block){driver_pointer(base), bytes, NULL, device, GPUBUF_BLOCK_DEVICE};
    return GPUBUF_OK;
}

gpubuf_status vmm_reserve(vmm *memory, int place, size_t bytes, gpubuf_block *out)
{
    cuda_scope scope;
    gpubuf_status status = cuda_enter(memory->cuda, place, &scope);
    if (!status) {
        status = reserve_on(memory, place, bytes, out);
        cuda_leave(memory->cuda, &scope);
    }
    return status;
}

/* The link that points at the reservation that holds `address`, or at NULL. */
static reservation **link_to(vmm *memory, CUdeviceptr address)
{
    reservation **link = &memory->reservations;
    while (*link && address - (*link)->base >= (*link)->granules * (*link)->granularity) {
        link = &(*link)->next;
    }
    return link;
}

void vmm_unreserve(vmm *memory, const gpubuf_block *block)
{
    if (cuda_is_forked(memory->cuda)) {
        return;
    }
    const CUdeviceptr base = driver_address(block->pointer);
    pthread_mutex_lock(&memory->lock);
    reservation **link = link_to(memory, base);
    reservation *range = *link;
    if (range) {
        *link = range->next;
    }
    pthread_mutex_unlock(&memory->lock);
    free(range);
    cuda_scope scope;
    if (cuda_enter_quietly(memory->cuda, block->place, &scope)) {
        (void)CUDA_TRY_TWICE(memory->cuda, MemAddressFree, base, block->bytes);
        cuda_leave(memory->cuda, &scope);
    }
}

static void unmap_pieces(const cuda_instance *cuda, reservation *range, CUdeviceptr start,
                         size_t bytes)
{
    const size_t first = (start - range->base) / range->granularity;
    for (size_t at = first; at < first + bytes / range->granularity; at++) {
        if (range->pieces[at]) {
            (void)CUDA_TRY_TWICE(cuda, MemUnmap, range->base + at * range->granularity,
                                 range->pieces[at] * range->granularity);
            range->pieces[at] = 0;
        }
    }
}

static gpubuf_status map_piece(const cuda_instance *cuda, reservation *range, CUdeviceptr start,
                               size_t bytes)
{
    const CUmemAllocationProp kind = memory_of(range->device);
    CUmemGenericAllocationHandle handle = 0;
    gpubuf_status status = CUDA_CALL(cuda, MemCreate, &handle, bytes, &kind, 0);
    if (status) {
        return status;
    }
    status = CUDA_CALL(cuda, MemMap, start, bytes, 0, handle, 0);
    /* The mapping keeps the memory, and unmapping it is then all that frees it. */
    (void)CUDA_TRY_TWICE(cuda, MemRelease, handle);
    if (!status) {
        range->pieces[(start - range->base) / range->granularity] =
            (uint32_t)(bytes / range->granularity);
    }
    return status;
}

static gpubuf_status map_pieces(vmm *memory, CUdeviceptr start, size_t bytes, size_t chunk_bytes)
{
    const cuda_instance *cuda = memory->cuda;
    reservation *range = *link_to(memory, start);
    if (!range || !chunk_bytes || bytes % chunk_bytes ||
        bytes > range->base + range->granules * range->granularity - start) {
        return cuda->services->fail(
            GPUBUF_ERROR_INVALID, "cannot map %zu bytes: not whole pieces of a reservation", bytes);
    }
    gpubuf_status status = GPUBUF_OK;
    size_t mapped = 0;
    while (!status && mapped < bytes) {
        status = map_piece(cuda, range, start + mapped, chunk_bytes);
        mapped += status ? 0 : chunk_bytes;
    }
    size_t users = 0;
    for (int device = 0; device < cuda->driver.device_count; device++) {
        if (device == range->device || *peer_of(memory, device, range->device) == PEER_OPEN) {
            memory->access[users++] = access_for(device);
        }
    }
    if (!status) {
        status = CUDA_CALL(cuda, MemSetAccess, start, bytes, memory->access, users);
    }
    if (status) {
        unmap_pieces(cuda, range, start, mapped);
    }
    return status;
}

gpubuf_status vmm_map(vmm *memory, int place, void *address, size_t bytes, size_t chunk_bytes)
{
    cuda_scope scope;
    gpubuf_status status = cuda_enter(memory->cuda, place, &scope);
    if (!status) {
        pthread_mutex_lock(&memory->lock);
        status = map_pieces(memory, driver_address(address), bytes, chunk_bytes);
        pthread_mutex_unlock(&memory->lock);
        cuda_leave(memory->cuda, &scope);
    }
    return status;
}

void vmm_unmap(vmm *memory, int place, void *address, size_t bytes)
{
    cuda_scope scope;
    if (cuda_enter_quietly(memory->cuda, place, &scope)) {
        pthread_mutex_lock(&memory->lock);
        reservation *range = *link_to(memory, driver_address(address));
        if (range) {
            unmap_pieces(memory->cuda, range, driver_address(address), bytes);
        }
        pthread_mutex_unlock(&memory->lock);
        cuda_leave(memory->cuda, &scope);
    }
}

static bool open_mappings(const vmm *memory, int device, int owner)
{
    const CUmemAccessDesc access = access_for(device);
    for (const reservation *range = memory->reservations; range; range = range->next) {
        for (size_t at = 0; range->device == owner && at < range->granules; at++) {
            if (range->pieces[at] &&
                memory->cuda->driver.MemSetAccess(range->base + at * range->granularity,
                                                  range->pieces[at] * range->granularity, &access,
                                                  1) != CUDA_SUCCESS) {
                return false;
            }
        }
    }
    return true;
}

/* A failure that may pass leaves the pair unknown, and this once the bytes go through the host. */
static peer_state open_peer(vmm *memory, int device, int owner)
{
    cuda_instance *cuda = memory->cuda;
    int possible = 0;
    if (cuda->driver.DeviceCanAccessPeer(&possible, cuda->devices[device].handle,
                                         cuda->devices[owner].handle) != CUDA_SUCCESS) {
        return PEER_UNKNOWN;
    }
    if (!possible) {
        return PEER_IMPOSSIBLE;
    }
    CUcontext owner_context = NULL;
    cuda_scope scope;
    if (cuda_context(cuda, owner, &owner_context) || cuda_enter(cuda, device, &scope)) {
        return PEER_UNKNOWN;
    }
    const CUresult result = cuda->driver.CtxEnablePeerAccess(owner_context, 0);
    peer_state state = PEER_UNKNOWN;
    if (result == CUDA_ERROR_TOO_MANY_PEERS || result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) {
        state = PEER_IMPOSSIBLE;
    } else if ((result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) &&
               open_mappings(memory, device, owner)) {
        state = PEER_OPEN;
    }
    cuda_leave(cuda, &scope);
    return state;
}

bool vmm_open_to_peer(vmm *memory, int device, int owner)
{
    if (device == owner || cuda_is_forked(memory->cuda)) {
        return device == owner;
    }
    pthread_mutex_lock(&memory->lock);
    unsigned char *state = peer_of(memory, device, owner);
    if (*state == PEER_UNKNOWN) {
        *state = (unsigned char)open_peer(memory, device, owner);
    }
    const bool open = *state == PEER_OPEN;
    pthread_mutex_unlock(&memory->lock);
    return open;
}
