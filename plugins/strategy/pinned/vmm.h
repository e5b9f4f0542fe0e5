/*
 * Virtual memory on devices: reserved addresses, and the pieces of physical memory mapped into
 * them.
 *
 *   granules of a reservation   |   |   |   |   |   |   |   |
 *   pieces                      [ piece ]   [   piece   ]
 *   piece_granules              | 2 | 0 | 0 | 3 | 0 | 0 | 0 |
 *
 * The driver unmaps only whole pieces, so each reservation remembers where they are. Callers map
 * and unmap disjoint addresses, so neither needs a lock.
 */
#ifndef PLUGINS_STRATEGY_PINNED_VMM_H
#define PLUGINS_STRATEGY_PINNED_VMM_H

#include "plugins/backend/cuda/instance.h"
#include "plugins/strategy/pinned/peers.h"

typedef struct vmm {
    cuda_instance *cuda;
    const peer_table *peers;
    struct vmm_device *devices;
    mutex stuck_lock; /* taken only to clear up after a failed unmap */
    mutex lock;       /* protects the lists below; never held across a driver call */
    LIST_HEAD(, reservation) reservations;
    LIST_HEAD(, reservation) unfreed; /* given back while the driver would not unmap a piece */
} vmm;

gpubuf_status vmm_init(vmm *memory, cuda_instance *cuda, const peer_table *peers);
void vmm_fini(vmm *memory);

/* Zero where the device has no virtual memory. It makes no context. */
gpubuf_status vmm_granularity(const vmm *memory, int device, size_t *out);

/* Frees what it can of the `unfreed` reservations. */
void vmm_trim(vmm *memory);

/* These are the operations of gpubuf_strategy. */
gpubuf_status vmm_reserve(vmm *memory, int place, size_t bytes, gpubuf_block *out);
void vmm_unreserve(vmm *memory, const gpubuf_block *block);
gpubuf_status vmm_map(vmm *memory, int place, void *address, size_t bytes, size_t chunk_bytes);
void vmm_unmap(vmm *memory, int place, void *address, size_t bytes);

#endif
