/* Virtual memory management. Physical memory is a stretch of one sparse file. On first use a
   mapping appears in a shadow of its reservation, where the CPU sees adjacent mappings as one. */
#include "queue.h"
#include "region.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PHYSICAL_KEYS ((uintptr_t)1 << 62)

enum {
    GRANULE = 2 << 20
};

struct physical {
    CUcontext context;
    off_t offset;
    struct freshness freshness;
    size_t mappings;
    bool released;
};

struct reservation {
    struct span span;
    uint8_t *shadow;
};

static struct {
    struct span *reservations;
    uintptr_t cursor;
    int file;
    off_t file_bytes, next_offset;
} vmm;

static size_t size_of(const struct span *span)
{
    return span->end - span->start;
}

static uint8_t *shadow_of(const struct region *mapping)
{
    return mapping->reservation->shadow + (mapping->span.start - mapping->reservation->span.start);
}

uint8_t *mapping_bytes(const struct region *mapping)
{
    if (!vmm.file_bytes)
        vmm.file = memfd_create("standin-device", MFD_CLOEXEC);
    if (vmm.file_bytes < vmm.next_offset && ftruncate(vmm.file, vmm.next_offset) != 0)
        fatal("memfd", "cannot grow the file behind device memory");
    vmm.file_bytes = vmm.next_offset;
    struct reservation *reservation = mapping->reservation;
    if (!reservation->shadow)
        reservation->shadow = heap_map(size_of(&reservation->span), PROT_NONE);
    if (!reservation->shadow ||
        mmap(shadow_of(mapping), size_of(&mapping->span), PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, vmm.file, mapping->physical->offset) == MAP_FAILED)
        fatal("mmap", "no address space for the shadow of a reservation");
    return shadow_of(mapping);
}

void vmm_reset(void)
{
    if (vmm.file_bytes)
        close(vmm.file);
    memset(&vmm, 0, sizeof vmm);
}

static void destroy_if_unused(struct physical *physical)
{
    if (!physical->released || physical->mappings)
        return;
    const size_t bytes = physical->freshness.bytes;
    if (physical->freshness.used)
        (void)fallocate(vmm.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, physical->offset,
                        (off_t)bytes);
    device_refund(physical->context, bytes);
    freshness_clear(&physical->freshness);
    heap_free(physical, sizeof *physical);
}

static CUresult check_location(const CUmemLocation *location)
{
    REQUIRE(driver.settings.vmm, NOT_SUPPORTED);
    REQUIRE(location->type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    TRY(device_check(location->id));
    return driver.devices[location->id].fault;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
    REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    return check_location(&properties->location);
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    ENTER(PLAIN);
    REQUIRE(out && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, INVALID_VALUE);
    TRY(check_properties(properties));
    *out = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER(ALLOCATES);
    REQUIRE(driver.settings.vmm, NOT_SUPPORTED);
    REQUIRE(out && bytes && bytes % GRANULE == 0 && hint % GRANULE == 0 &&
                !(alignment & (alignment - 1)) && !flags,
            INVALID_VALUE);
    REQUIRE(bytes <= ARENA_BYTES, OUT_OF_MEMORY);
    /* The hint is never taken, and a gap on each side keeps reservations apart. */
    const size_t gap = alignment > GRANULE ? alignment : GRANULE;
    const uintptr_t room =
        arena_find(vmm.reservations, RESERVATION_ARENA, &vmm.cursor, gap + bytes + GRANULE, gap);
    REQUIRE(room, OUT_OF_MEMORY);
    struct reservation *reservation = heap_alloc(sizeof *reservation);
    *reservation = (struct reservation){.span = {.start = room + gap, .end = room + gap + bytes}};
    spans_insert(&vmm.reservations, &reservation->span);
    driver.live.reservations++;
    *out = reservation->span.start;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    ENTER(PLAIN);
    struct reservation *reservation = spans_first(vmm.reservations, address, address + 1);
    REQUIRE(reservation && reservation->span.start == address &&
                size_of(&reservation->span) == bytes && !region_first(address, address + bytes),
            INVALID_VALUE);
    spans_remove(&vmm.reservations, &reservation->span);
    heap_unmap(reservation->shadow);
    heap_free(reservation, sizeof *reservation);
    driver.live.reservations--;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER(ALLOCATES);
    TRY(check_properties(properties));
    REQUIRE(out && bytes && bytes % GRANULE == 0 && !flags, INVALID_VALUE);
    CUcontext context = &driver.devices[properties->location.id];
    TRY(device_charge(context, bytes));
    struct physical *physical = heap_alloc(sizeof *physical);
    *physical = (struct physical){
        .context = context, .offset = vmm.next_offset, .freshness = {.bytes = bytes}};
    vmm.next_offset += (off_t)bytes;
    driver.live.handles++;
    *out = (uintptr_t)handle_open(HANDLE_MEMORY, physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(PLAIN);
    struct physical *physical = handle_use(HANDLE_MEMORY, as_pointer(handle));
    REQUIRE(physical, INVALID_VALUE);
    handle_close(HANDLE_MEMORY, as_pointer(handle));
    driver.live.handles--;
    physical->released = true;
    destroy_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER(ALLOCATES);
    struct physical *physical = handle_use(HANDLE_MEMORY, as_pointer(handle));
    REQUIRE(physical && bytes && !flags, INVALID_VALUE);
    REQUIRE(!offset && bytes == physical->freshness.bytes, NOT_SUPPORTED);
    struct reservation *reservation = spans_first(vmm.reservations, address, address + 1);
    REQUIRE(reservation && address % GRANULE == 0 && bytes <= reservation->span.end - address &&
                !region_first(address, address + bytes),
            INVALID_VALUE);
    struct region *mapping = region_add(REGION_MAPPING, physical->context, address, bytes);
    mapping->key = PHYSICAL_KEYS + (uintptr_t)physical->offset;
    mapping->readers = 0;
    mapping->writers = 0;
    mapping->freshness = &physical->freshness;
    mapping->physical = physical;
    mapping->reservation = reservation;
    physical->mappings++;
    driver.live.mappings++;
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(uintptr_t address, size_t bytes)
{
    const uintptr_t end = address + bytes;
    while (address < end) {
        const struct region *region = region_at(address);
        if (!region || region->kind != REGION_MAPPING || region->span.start != address)
            return false;
        address = region->span.end;
    }
    return bytes && address == end;
}

static CUresult check_access(const CUmemAccessDesc *access, uintptr_t address, size_t bytes)
{
    TRY(check_location(&access->location));
    REQUIRE(access->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ||
                access->flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
                access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            INVALID_VALUE);
    for (uintptr_t at = address; at < address + bytes; at = region_at(at)->span.end) {
        const CUdevice owner = device_of(region_at(at)->context);
        REQUIRE(owner == access->location.id || devices_are_peers(access->location.id, owner),
                INVALID_DEVICE);
    }
    return CUDA_SUCCESS;
}

static void set_access(struct region *mapping, const CUmemAccessDesc *access)
{
    const unsigned device = 1U << access->location.id;
    mapping->readers &= ~device;
    mapping->writers &= ~device;
    if (access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
        mapping->readers |= device;
    if (access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        mapping->writers |= device;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                        size_t count)
{
    ENTER(ALLOCATES);
    REQUIRE(access && count && is_whole_mappings(address, bytes), INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        TRY(check_access(&access[i], address, bytes));
    for (uintptr_t at = address; at < address + bytes; at = region_at(at)->span.end)
        for (size_t i = 0; i < count; i++)
            set_access(region_at(at), &access[i]);
    return CUDA_SUCCESS;
}

static void unmap(struct region *mapping)
{
    struct physical *physical = mapping->physical;
    const standin_range whole = region_whole(mapping);
    /* While an alias remains, the history may be its; work on this address is caught as it runs. */
    if (--physical->mappings == 0) {
        race_check(NULL, &whole, "unmaps");
        race_forget(&whole);
    }
    if (mapping->bytes &&
        mmap(mapping->bytes, whole.bytes, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        fatal("mmap", "cannot take a mapping out of its shadow");
    region_remove(mapping);
    driver.live.mappings--;
    destroy_if_unused(physical);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    ENTER(PLAIN);
    REQUIRE(is_whole_mappings(address, bytes), INVALID_VALUE);
    for (struct region *mapping = region_at(address); mapping;
         mapping = region_first(address, address + bytes))
        unmap(mapping);
    return CUDA_SUCCESS;
}
