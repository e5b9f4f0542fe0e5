/* The memory that the driver knows, and where its bytes really are. */
#ifndef TESTS_STANDIN_SRC_MEMORY_H
#define TESTS_STANDIN_SRC_MEMORY_H

#include "tests/standin/src/driver.h"

#include <sys/types.h>

/* Device addresses are numbers from a part of the address space where Linux and the sanitizers map
   nothing, so the CPU faults on them and they cost nothing. Allocations have one space of
   ADDRESS_SPACE_BYTES, and reservations the next. */
#define FIRST_ALLOCATED_ADDRESS ((uintptr_t)0x400000000000)
#define ADDRESS_SPACE_BYTES ((uintptr_t)0x080000000000)
#define FIRST_RESERVED_ADDRESS (FIRST_ALLOCATED_ADDRESS + ADDRESS_SPACE_BYTES)

enum {
    ALLOCATION_ALIGNMENT = 512
};

enum allocation_kind {
    MEMORY_DEVICE,
    MEMORY_MAPPING,
    MEMORY_LOCKED,
    MEMORY_REGISTERED,
    MEMORY_MANAGED
};

/* Device pages get their noise when first used; this says which have had it. */
struct used_pages {
    uint8_t *bits;
    size_t bytes;
};

/* A stretch of a file that some process has open. */
struct shared_bytes {
    pid_t process;
    int file;
    off_t offset;
    size_t bytes; /* zero: nothing is shared */
};

struct exported_memory {
    struct shared_bytes where;
    CUmemAllocationProp properties;
};

struct allocation {
    struct span span;
    enum allocation_kind kind;
    CUcontext context;
    uintptr_t key;             /* names its first physical byte, the same through every alias */
    unsigned readers, writers; /* a bit for each device; only mappings leave some out */
    bool stream_ordered, freed;
    bool is_staging_slot; /* page-locked for every context, but not mapped for kernels */
    uint8_t *bytes;       /* where the CPU reaches it; made on first use for device memory */
    struct used_pages own_pages, *used_pages;
    struct shared_bytes shared; /* if it has a legacy handle, or was opened by one */
    struct physical *physical;
    struct reservation *reservation;
};

/* A stretch of one row of a range that lies in one allocation, or in pageable memory. */
struct piece {
    const standin_range *range;
    size_t rows_begun, row_left;
    struct allocation *allocation;
    uintptr_t address, key;
    size_t bytes;
};

enum reach {
    REACH_BY_COPY,  /* copy engines reach every device */
    REACH_BY_KERNEL /* needs peer access */
};

/* address_map.c */
struct allocation *allocation_add(enum allocation_kind kind, CUcontext context, uintptr_t start,
                                  size_t bytes);
void allocation_remove(struct allocation *allocation);
void allocation_remember_as_dead(const struct allocation *allocation);
/* A violation if the address lies in memory that a reset of its device destroyed. */
void report_if_dead(uintptr_t address);
/* The lowest allocation that overlaps [start, end), or NULL. */
struct allocation *allocation_first(uintptr_t start, uintptr_t end);
/* The live allocation that holds the address, or NULL. */
struct allocation *allocation_at(uintptr_t address);
standin_range allocation_whole(const struct allocation *allocation);
bool allocation_is_host(const struct allocation *allocation);
bool is_device_address(uintptr_t address);
/* From the first byte to just past the last; false if that overflows. */
bool range_bounds(const standin_range *range, uintptr_t *start, uintptr_t *end);
/* Whether the whole range is one allocation, or adjacent mappings, that the context may use. */
bool range_is_reachable(const standin_range *range, CUcontext context, enum reach reach);
/* The CPU's address for the range, or NULL if it is gone. */
void *allocation_view(const standin_range *range, bool overwrites);
/* An unused stretch of the space that begins at `first`, after *cursor, or 0. Addresses are reused
 * as late as can be. */
uintptr_t find_unused_addresses(struct span *taken, uintptr_t first, uintptr_t *cursor,
                                size_t bytes, size_t alignment);
uintptr_t allocations_find_room(size_t bytes);
struct piece piece_start(const standin_range *range);
bool piece_next(struct piece *piece);
void allocations_reset(void);

/* noise.c */
/* Gives noise to the pages of [offset, offset + bytes) that have never been used. */
void noise_on_first_use(struct used_pages *used_pages, uint8_t *base, size_t offset, size_t bytes,
                        bool overwrites);
/* No page gets noise from now on, since another process may have written it. */
void used_pages_fill(struct used_pages *used_pages);
void used_pages_clear(struct used_pages *used_pages);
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

/* sharing.c */
/* Replaces the pages at `at`. False if the file has gone. */
bool shared_bytes_map(const struct shared_bytes *shared, void *at);
bool allocation_is_imported(const struct allocation *allocation);
void allocation_stop_sharing(struct allocation *allocation);

/* vmm.c */
CUresult physical_export(CUmemGenericAllocationHandle handle, struct exported_memory *out);
CUresult physical_import(const struct exported_memory *exported, CUmemGenericAllocationHandle *out);
uint8_t *mapping_bytes(const struct allocation *mapping);
const CUmemAllocationProp *mapping_properties(const struct allocation *mapping);
/* Destroys the device's mappings and handles, and the reservations that were made for it. */
void vmm_drop(CUcontext context);
void vmm_reset(void);

#endif
