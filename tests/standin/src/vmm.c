/* Virtual memory management. Physical memory is a stretch of one sparse file. On first use a
   mapping appears in a shadow of its reservation, where the CPU sees adjacent mappings as one. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/timing.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PHYSICAL_KEYS ((uintptr_t)1 << 62)

enum {
    GRANULE = 2 << 20,
    FABRIC_HANDLE_TYPE = 8 /* CU_MEM_HANDLE_TYPE_FABRIC, which toolkits before 12.3 lack */
};

struct physical {
    CUcontext context;
    off_t offset;
    struct shared_bytes imported; /* if it is another process's, and `offset` only names it */
    struct used_pages used_pages;
    size_t mappings;
    CUmemAllocationProp properties;
    void *handle;      /* open while there are references */
    size_t references; /* cuMemCreate's, and each cuMemRetainAllocationHandle's */
};

struct reservation {
    struct span span;
    uint8_t *shadow;
    CUcontext context; /* of its latest mapping, else the one current when it was made, if any */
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

static uint8_t *shadow_of(const struct allocation *mapping)
{
    return mapping->reservation->shadow + (mapping->span.start - mapping->reservation->span.start);
}

static struct shared_bytes locate(const struct physical *physical)
{
    if (physical->imported.bytes)
        return physical->imported;
    if (!vmm.file_bytes)
        vmm.file = memfd_create("standin-device", MFD_CLOEXEC);
    if (vmm.file_bytes < vmm.next_offset && ftruncate(vmm.file, vmm.next_offset) != 0)
        fatal("memfd", "cannot grow the file behind device memory");
    vmm.file_bytes = vmm.next_offset;
    return (struct shared_bytes){getpid(), vmm.file, physical->offset, physical->used_pages.bytes};
}

uint8_t *mapping_bytes(const struct allocation *mapping)
{
    const struct shared_bytes where = locate(mapping->physical);
    struct reservation *reservation = mapping->reservation;
    if (!reservation->shadow)
        reservation->shadow = private_map(size_of(&reservation->span), PROT_NONE);
    if (!reservation->shadow)
        fatal("mmap", "no address space for the shadow of a reservation");
    const bool is_mapped =
        mapping->physical->imported.bytes
            ? shared_bytes_map(&where, shadow_of(mapping))
            : mmap(shadow_of(mapping), where.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                   where.file, where.offset) != MAP_FAILED;
    if (!is_mapped)
        fatal("mmap", "cannot put a mapping in its shadow");
    return shadow_of(mapping);
}

const CUmemAllocationProp *mapping_properties(const struct allocation *mapping)
{
    return &mapping->physical->properties;
}

void vmm_reset(void)
{
    if (vmm.file_bytes)
        close(vmm.file);
    memset(&vmm, 0, sizeof vmm);
}

static void destroy_if_unused(struct physical *physical)
{
    if (physical->references || physical->mappings)
        return;
    const size_t bytes = physical->used_pages.bytes;
    if (physical->used_pages.bits && !physical->imported.bytes)
        (void)fallocate(vmm.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, physical->offset,
                        (off_t)bytes);
    if (!physical->imported.bytes)
        device_refund(physical->context, bytes);
    used_pages_clear(&physical->used_pages);
    private_free(physical, sizeof *physical);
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
    REQUIRE(bytes <= ADDRESS_SPACE_BYTES, OUT_OF_MEMORY);
    /* The hint is never taken, and a gap on each side keeps reservations apart. */
    const size_t gap = alignment > GRANULE ? alignment : GRANULE;
    const uintptr_t room = find_unused_addresses(vmm.reservations, FIRST_RESERVED_ADDRESS,
                                                 &vmm.cursor, gap + bytes + GRANULE, gap);
    REQUIRE(room, OUT_OF_MEMORY);
    struct reservation *reservation = private_alloc(sizeof *reservation);
    *reservation = (struct reservation){.span = {.start = room + gap, .end = room + gap + bytes}};
    (void)context_current(&reservation->context);
    spans_insert(&vmm.reservations, &reservation->span);
    driver.live.reservations++;
    *out = reservation->span.start;
    return CUDA_SUCCESS;
}

static void free_reservation(struct reservation *reservation)
{
    spans_remove(&vmm.reservations, &reservation->span);
    private_unmap(reservation->shadow);
    private_free(reservation, sizeof *reservation);
    driver.live.reservations--;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    ENTER(RELEASES);
    struct reservation *reservation = spans_first(vmm.reservations, address, address + 1);
    report_if_dead(address);
    REQUIRE(reservation && reservation->span.start == address &&
                size_of(&reservation->span) == bytes && !allocation_first(address, address + bytes),
            INVALID_VALUE);
    free_reservation(reservation);
    return released();
}

static CUresult check_sharing(const CUmemAllocationProp *properties)
{
    const unsigned types = properties->requestedHandleTypes;
    REQUIRE(!(types & ~(unsigned)(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | FABRIC_HANDLE_TYPE)),
            INVALID_VALUE);
    const unsigned asked =
        (properties->allocFlags.gpuDirectRDMACapable ? STANDIN_RDMA : 0U) |
        (types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? STANDIN_POSIX_HANDLE : 0U) |
        (types & FABRIC_HANDLE_TYPE ? STANDIN_FABRIC_HANDLE : 0U);
    REQUIRE(!(asked & ~driver.hardware.sharing), NOT_SUPPORTED);
    REQUIRE(!(asked & driver.hardware.refused_sharing), NOT_PERMITTED);
    return CUDA_SUCCESS;
}

static CUmemGenericAllocationHandle add_reference(struct physical *physical)
{
    if (physical->references++ == 0)
        physical->handle = handle_open(HANDLE_MEMORY, physical);
    driver.live.handles++;
    return (uintptr_t)physical->handle;
}

static struct physical *add_physical(size_t bytes, const CUmemAllocationProp *properties)
{
    struct physical *physical = private_alloc(sizeof *physical);
    *physical = (struct physical){.context = &driver.devices[properties->location.id],
                                  .offset = vmm.next_offset,
                                  .used_pages = {.bytes = bytes},
                                  .properties = *properties};
    vmm.next_offset += (off_t)bytes;
    return physical;
}

CUresult physical_export(CUmemGenericAllocationHandle handle, struct exported_memory *out)
{
    struct physical *physical = handle_use(HANDLE_MEMORY, as_pointer(handle));
    REQUIRE(physical && (physical->properties.requestedHandleTypes &
                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
            INVALID_VALUE);
    used_pages_fill(&physical->used_pages);
    *out = (struct exported_memory){locate(physical), physical->properties};
    return CUDA_SUCCESS;
}

CUresult physical_import(const struct exported_memory *exported, CUmemGenericAllocationHandle *out)
{
    TRY(check_properties(&exported->properties));
    struct physical *physical = add_physical(exported->where.bytes, &exported->properties);
    physical->imported = exported->where;
    used_pages_fill(&physical->used_pages);
    *out = add_reference(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    ENTER(ALLOCATES);
    TRY(check_properties(properties));
    REQUIRE(out && bytes && bytes % GRANULE == 0 && !flags, INVALID_VALUE);
    TRY(check_sharing(properties));
    CUcontext context = &driver.devices[properties->location.id];
    TRY(device_charge(context, bytes));
    *out = add_reference(add_physical(bytes, properties));
    return CUDA_SUCCESS;
}

static void drop_references(struct physical *physical, size_t count)
{
    physical->references -= count;
    driver.live.handles -= count;
    if (!physical->references)
        handle_close(HANDLE_MEMORY, physical->handle);
    destroy_if_unused(physical);
}

static const struct allocation *mapping_at(uintptr_t address)
{
    const struct allocation *allocation = allocation_at(address);
    return allocation && allocation->kind == MEMORY_MAPPING ? allocation : NULL;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address)
{
    ENTER(PLAIN);
    const struct allocation *mapping = mapping_at((uintptr_t)address);
    REQUIRE(out && mapping, INVALID_VALUE);
    *out = add_reference(mapping->physical);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out,
                                                CUmemGenericAllocationHandle handle)
{
    ENTER(PLAIN);
    const struct physical *physical = handle_use(HANDLE_MEMORY, as_pointer(handle));
    REQUIRE(out && physical, INVALID_VALUE);
    *out = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *out, const CUmemLocation *location, CUdeviceptr address)
{
    ENTER(PLAIN);
    const struct allocation *mapping = mapping_at(address);
    REQUIRE(out && location && mapping, INVALID_VALUE);
    TRY(check_location(location));
    const unsigned device = 1U << location->id;
    *out = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    if (mapping->readers & device)
        *out = mapping->writers & device ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                         : CU_MEM_ACCESS_FLAGS_PROT_READ;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER(RELEASES);
    struct physical *physical = handle_use(HANDLE_MEMORY, as_pointer(handle));
    REQUIRE(physical, INVALID_VALUE);
    drop_references(physical, 1);
    return released();
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    ENTER(ALLOCATES);
    struct physical *physical = handle_use(HANDLE_MEMORY, as_pointer(handle));
    REQUIRE(physical && bytes && !flags, INVALID_VALUE);
    REQUIRE(!offset && bytes == physical->used_pages.bytes, NOT_SUPPORTED);
    struct reservation *reservation = spans_first(vmm.reservations, address, address + 1);
    REQUIRE(reservation && address % GRANULE == 0 && bytes <= reservation->span.end - address &&
                !allocation_first(address, address + bytes),
            INVALID_VALUE);
    struct allocation *mapping = allocation_add(MEMORY_MAPPING, physical->context, address, bytes);
    mapping->key = PHYSICAL_KEYS + (uintptr_t)physical->offset;
    mapping->readers = 0;
    mapping->writers = 0;
    mapping->used_pages = &physical->used_pages;
    mapping->physical = physical;
    mapping->reservation = reservation;
    reservation->context = physical->context;
    physical->mappings++;
    driver.live.mappings++;
    charge_mapping(bytes);
    return CUDA_SUCCESS;
}

static bool is_whole_mappings(uintptr_t address, size_t bytes)
{
    const uintptr_t end = address + bytes;
    while (address < end) {
        const struct allocation *allocation = allocation_at(address);
        if (!allocation || allocation->kind != MEMORY_MAPPING || allocation->span.start != address)
            return false;
        address = allocation->span.end;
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
    for (uintptr_t at = address; at < address + bytes; at = allocation_at(at)->span.end) {
        const CUdevice owner = device_of(allocation_at(at)->context);
        REQUIRE(owner == access->location.id || devices_are_peers(access->location.id, owner),
                INVALID_DEVICE);
    }
    return CUDA_SUCCESS;
}

static void set_access(struct allocation *mapping, const CUmemAccessDesc *access)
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
    for (uintptr_t at = address; at < address + bytes; at = allocation_at(at)->span.end)
        for (size_t i = 0; i < count; i++)
            set_access(allocation_at(at), &access[i]);
    return CUDA_SUCCESS;
}

static void unmap(struct allocation *mapping)
{
    struct physical *physical = mapping->physical;
    const standin_range whole = allocation_whole(mapping);
    /* While an alias remains, the history may be its; work on this address is caught as it runs. */
    if (--physical->mappings == 0) {
        race_check(NULL, &whole, "unmaps");
        race_forget(&whole);
    }
    if (mapping->bytes &&
        mmap(mapping->bytes, whole.bytes, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        fatal("mmap", "cannot take a mapping out of its shadow");
    allocation_remove(mapping);
    driver.live.mappings--;
    charge_mapping(whole.bytes);
    destroy_if_unused(physical);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    ENTER(PLAIN);
    report_if_dead(address);
    REQUIRE(is_whole_mappings(address, bytes), INVALID_VALUE);
    for (struct allocation *mapping = allocation_at(address); mapping;
         mapping = allocation_first(address, address + bytes))
        unmap(mapping);
    return CUDA_SUCCESS;
}

void vmm_drop(CUcontext context)
{
    for (struct allocation *allocation = allocation_first(0, UINTPTR_MAX); allocation;) {
        const uintptr_t end = allocation->span.end;
        if (allocation->context == context && allocation->kind == MEMORY_MAPPING)
            unmap(allocation);
        allocation = allocation_first(end, UINTPTR_MAX);
    }
    size_t cursor = 0;
    for (struct physical *physical; (physical = handle_next(HANDLE_MEMORY, &cursor));)
        if (physical->context == context)
            drop_references(physical, physical->references);
    for (struct reservation *each = spans_first(vmm.reservations, 0, UINTPTR_MAX); each;) {
        const uintptr_t end = each->span.end;
        if (each->context == context && !allocation_first(each->span.start, end))
            free_reservation(each);
        each = spans_first(vmm.reservations, end, UINTPTR_MAX);
    }
}
