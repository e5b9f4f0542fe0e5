/* Virtual memory on devices, and which devices may read one another's memory. */
#ifndef PINNED_VMM_H
#define PINNED_VMM_H

#include "plugins/backend/cuda/instance.h"

typedef struct vmm {
    cuda_instance *cuda;
    pthread_mutex_t lock; /* protects what follows, so that no mapping misses a new peer */
    struct reservation *reservations;
    unsigned char *peers;    /* a peer_state for each pair of devices */
    CUmemAccessDesc *access; /* scratch: room for one for each device */
} vmm;

gpubuf_status vmm_init(vmm *memory, cuda_instance *cuda);
void vmm_fini(vmm *memory);

/* Zero where the device has no virtual memory. */
gpubuf_status vmm_granularity(const vmm *memory, int device, size_t *out);

/* These are the operations of gpubuf_strategy. */
gpubuf_status vmm_reserve(vmm *memory, int place, size_t bytes, gpubuf_block *out);
void vmm_unreserve(vmm *memory, const gpubuf_block *block);
gpubuf_status vmm_map(vmm *memory, int place, void *address, size_t bytes, size_t chunk_bytes);
void vmm_unmap(vmm *memory, int place, void *address, size_t bytes);

/* Lets `device` reach the plain and mapped memory of `owner` from now on, if the two allow it. */
bool vmm_open_to_peer(vmm *memory, int device, int owner);

#endif
