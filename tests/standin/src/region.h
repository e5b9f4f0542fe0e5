/* The memory that the driver knows, and where its bytes really are. */
#ifndef STANDIN_REGION_H
#define STANDIN_REGION_H

#include "driver.h"

/* Device addresses are numbers from a part of the address space where Linux and the sanitizers map
   nothing, so the CPU faults on them and they cost nothing. Each arena is ARENA_BYTES long. */
#define ALLOCATION_ARENA ((uintptr_t)0x400000000000)
#define ARENA_BYTES ((uintptr_t)0x080000000000)
#define RESERVATION_ARENA (ALLOCATION_ARENA + ARENA_BYTES)

enum {
    ALLOCATION_ALIGNMENT = 512
};

enum region_kind {
    REGION_DEVICE,
    REGION_MAPPING,
    REGION_LOCKED,
    REGION_REGISTERED,
    REGION_MANAGED
};

/* Device pages get their noise when first used; this says which have had it. */
struct freshness {
    uint8_t *used;
    size_t bytes;
};

struct region {
    struct span span;
    enum region_kind kind;
    CUcontext context;
    uintptr_t key;             /* names its first physical byte, the same through every alias */
    unsigned readers, writers; /* a bit for each device; only mappings leave some out */
    bool stream_ordered, freed;
    uint8_t *bytes; /* where the CPU reaches it; made on first use for device memory */
    struct freshness own, *freshness;
    struct physical *physical;
    struct reservation *reservation;
};

/* A stretch of one row of a range that lies in one region, or in pageable memory. */
struct piece {
    const standin_range *range;
    size_t rows_begun, row_left;
    struct region *region;
    uintptr_t address, key;
    size_t bytes;
};

enum reach {
    REACH_BY_COPY,  /* copy engines reach every device */
    REACH_BY_KERNEL /* needs peer access */
};

/* region.c */
struct region *region_add(enum region_kind kind, CUcontext context, uintptr_t start, size_t bytes);
void region_remove(struct region *region);
void region_remember_as_dead(const struct region *region);
/* A violation if the address lies in memory that a reset of its device destroyed. */
void report_if_dead(uintptr_t address);
/* The lowest region that overlaps [start, end), or NULL. */
struct region *region_first(uintptr_t start, uintptr_t end);
/* The live region that holds the address, or NULL. */
struct region *region_at(uintptr_t address);
standin_range region_whole(const struct region *region);
bool region_is_host(const struct region *region);
bool is_device_address(uintptr_t address);
/* From the first byte to just past the last; false if that overflows. */
bool range_bounds(const standin_range *range, uintptr_t *start, uintptr_t *end);
/* Whether the whole range is one allocation, or adjacent mappings, that the context may use. */
bool range_is_reachable(const standin_range *range, CUcontext context, enum reach reach);
/* The CPU's address for the range, or NULL if it is gone. */
void *region_view(const standin_range *range, bool overwrites);
/* An unused stretch of an arena after *cursor, or 0. Addresses are reused as late as can be. */
uintptr_t arena_find(struct span *taken, uintptr_t arena, uintptr_t *cursor, size_t bytes,
                     size_t alignment);
uintptr_t regions_find_room(size_t bytes);
struct piece piece_start(const standin_range *range);
bool piece_next(struct piece *piece);
void regions_reset(void);

/* noise.c */
/* Gives noise to the pages of [offset, offset + bytes) that have never been used. */
void noise_on_first_use(struct freshness *freshness, uint8_t *base, size_t offset, size_t bytes,
                        bool overwrites);
void freshness_clear(struct freshness *freshness);
/* Host memory full of noise, which costs only the pages touched; NULL when out of memory. */
void *noise_alloc(size_t bytes);
void noise_free(void *block, size_t bytes);
void noise_reset(void);

/* alloc.c */
CUresult device_charge(CUcontext context, size_t bytes);
void device_refund(CUcontext context, size_t bytes);
/* For memory that the driver needs for itself. The context's end gives it back. */
CUresult device_charge_overhead(CUcontext context, size_t bytes);
void allocations_remember_as_dead(CUcontext context);
void allocations_drop(CUcontext context);

/* vmm.c */
uint8_t *mapping_bytes(const struct region *mapping);
const CUmemAllocationProp *mapping_properties(const struct region *mapping);
/* Destroys the device's mappings and handles, and the reservations that were made for it. */
void vmm_drop(CUcontext context);
void vmm_reset(void);

#endif
