/* Finds out which devices are peers, and opens memory to them. */
#include "plugins/strategy/pinned/peers.h"

#include "common/try.h"
#include "plugins/backend/cuda/contexts.h"

#include <stdlib.h>

gpubuf_status peers_init(peer_table *peers, cuda_instance *cuda)
{
    const size_t devices = (size_t)cuda->driver.device_count;
    *peers = (peer_table){cuda, calloc(devices * devices, sizeof(*peers->states))};
    return peers->states
               ? GPUBUF_OK
               : cuda->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the peer table");
}

void peers_fini(peer_table *peers)
{
    free(peers->states);
}

static _Atomic(peer_state) *state_of(const peer_table *peers, int device, int owner)
{
    return &peers
                ->states[(size_t)device * (size_t)peers->cuda->driver.device_count + (size_t)owner];
}

static CUresult find_state(const peer_table *peers, int device, int owner, peer_state *out)
{
    const cuda_instance *cuda = peers->cuda;
    _Atomic(peer_state) *state = state_of(peers, device, owner);
    if (*state == PEER_UNKNOWN) {
        int possible = 0;
        const CUresult result = cuda->driver.DeviceCanAccessPeer(
            &possible, cuda->devices[device].handle, cuda->devices[owner].handle);
        if (result != CUDA_SUCCESS) {
            return result;
        }
        peer_state unknown = PEER_UNKNOWN;
        atomic_compare_exchange_strong(state, &unknown, possible ? PEER_POSSIBLE : PEER_IMPOSSIBLE);
    }
    *out = *state;
    return CUDA_SUCCESS;
}

/* Such as the limit of eight peers on machines without NVSwitch, or a peer that has faulted. */
static bool is_refusal_of_peer(CUresult result)
{
    return result == CUDA_ERROR_TOO_MANY_PEERS || result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED ||
           result == CUDA_ERROR_INVALID_DEVICE || result == CUDA_ERROR_DEVICE_UNAVAILABLE ||
           result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_NOT_PERMITTED ||
           result == CUDA_ERROR_INVALID_VALUE || driver_is_lost(result);
}

static CUmemAccessDesc access_for(int device)
{
    return (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                             CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

/* `users` has room for every device. The owner comes first. */
static gpubuf_status list_users(const peer_table *peers, int owner, CUmemAccessDesc *users,
                                size_t *count)
{
    size_t listed = 0;
    users[listed++] = access_for(owner);
    for (int device = 0; device < peers->cuda->driver.device_count; device++) {
        peer_state state = PEER_IMPOSSIBLE;
        if (device != owner) {
            TRY(cuda_check(peers->cuda, "cuDeviceCanAccessPeer",
                           find_state(peers, device, owner, &state)));
        }
        if (state != PEER_IMPOSSIBLE) {
            users[listed++] = access_for(device);
        }
    }
    *count = listed;
    return GPUBUF_OK;
}

/* One peer's refusal must not cost the owner its memory, so find that peer and leave it out. */
static gpubuf_status open_one_by_one(const peer_table *peers, CUdeviceptr start, size_t bytes,
                                     const CUmemAccessDesc *users, size_t count)
{
    const cuda_instance *cuda = peers->cuda;
    const int owner = users[0].location.id;
    TRY(CUDA_CALL(cuda, MemSetAccess, start, bytes, &users[0], 1));
    for (size_t i = 1; i < count; i++) {
        const int device = users[i].location.id;
        const CUresult result = cuda->driver.MemSetAccess(start, bytes, &users[i], 1);
        if (is_refusal_of_peer(result)) {
            *state_of(peers, device, owner) = PEER_IMPOSSIBLE;
            cuda->services->log(cuda->services, GPUBUF_LOG_WARNING,
                                "device %d cannot reach the pooled memory of device %d: "
                                "cuMemSetAccess failed with CUDA error %d",
                                device, owner, (int)result);
        } else {
            TRY(cuda_check(cuda, "cuMemSetAccess", result));
        }
    }
    return GPUBUF_OK;
}

gpubuf_status peers_open_mapping(const peer_table *peers, int owner, CUdeviceptr start,
                                 size_t bytes)
{
    const cuda_instance *cuda = peers->cuda;
    CUmemAccessDesc *users = calloc((size_t)cuda->driver.device_count, sizeof(*users));
    if (!users) {
        return cuda->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a list of peers");
    }
    size_t count = 0;
    gpubuf_status status = list_users(peers, owner, users, &count);
    if (!status) {
        const CUresult result = cuda->driver.MemSetAccess(start, bytes, users, count);
        status = count > 1 && is_refusal_of_peer(result)
                     ? open_one_by_one(peers, start, bytes, users, count)
                     : cuda_check(cuda, "cuMemSetAccess", result);
    }
    free(users);
    return status;
}

/* After a failure that may pass, the bytes go through the host this once. */
static bool enable_peer_access(const peer_table *peers, int device, int owner)
{
    cuda_instance *cuda = peers->cuda;
    cuda_scope scope;
    if (cuda_was_reset(cuda, owner) || !cuda_enter_quietly(cuda, device, &scope)) {
        return false;
    }
    const CUresult result = cuda->driver.CtxEnablePeerAccess(cuda->devices[owner].context, 0);
    cuda_leave(cuda, &scope);
    const bool enabled = result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    if (enabled) {
        peer_state possible = PEER_POSSIBLE;
        atomic_compare_exchange_strong(state_of(peers, device, owner), &possible, PEER_ENABLED);
    }
    /* Mappings stay open to the peer whatever the answer, so a refusal here is not remembered. */
    return enabled;
}

bool peers_connect(const peer_table *peers, int device, int owner)
{
    const cuda_instance *cuda = peers->cuda;
    if (device == owner || cuda_is_forked(cuda)) {
        return device == owner;
    }
    peer_state state = PEER_IMPOSSIBLE;
    if (find_state(peers, device, owner, &state) != CUDA_SUCCESS || state == PEER_IMPOSSIBLE) {
        return false;
    }
    const bool both_in_use = cuda->devices[device].context && cuda->devices[owner].context;
    return state == PEER_ENABLED || !both_in_use || enable_peer_access(peers, device, owner);
}
