/*
 * Which devices reach one another's memory.
 *
 * cuCtxEnablePeerAccess opens cuMemAlloc blocks to a peer, but does nothing for mapped memory, and
 * the program may call it at any time without telling us. So each mapping is opened to every device
 * that could be a peer as soon as it is made. That needs no context on those devices.
 */
#ifndef PLUGINS_STRATEGY_PINNED_PEERS_H
#define PLUGINS_STRATEGY_PINNED_PEERS_H

#include "plugins/backend/cuda/instance.h"

typedef enum peer_state {
    PEER_UNKNOWN,
    PEER_POSSIBLE,
    PEER_ENABLED, /* for cuMemAlloc blocks too */
    PEER_IMPOSSIBLE
} peer_state;

/* It needs no lock: two threads that find a state out at once find the same. */
typedef struct peer_table {
    cuda_instance *cuda;
    _Atomic(peer_state) *states; /* for each device, then for each owner of memory */
} peer_table;

gpubuf_status peers_init(peer_table *peers, cuda_instance *cuda);
void peers_fini(peer_table *peers);

/* Lets `owner` and all its possible peers read and write a new mapping. Call inside a scope. */
gpubuf_status peers_open_mapping(const peer_table *peers, int owner, CUdeviceptr start,
                                 size_t bytes);

/* Whether `device` can copy directly from `owner`. It enables that if both have a context. */
bool peers_connect(const peer_table *peers, int device, int owner);

#endif
