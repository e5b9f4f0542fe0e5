/* Device memory in other processes. Its bytes lie in a file of the process that owns it, which the
   others open through /proc. Each process has its own queues and finds only its own races, so the
   owner must have waited for its work before another reads the result. */
#include "tests/standin/src/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool shared_bytes_map(const struct shared_bytes *shared, void *at)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)shared->process, shared->file);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return false;
    const void *pages = mmap(at, shared->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                             file, shared->offset);
    close(file);
    return pages != MAP_FAILED;
}

static uint8_t *map_anywhere(const struct shared_bytes *shared)
{
    uint8_t *pages = private_map(shared->bytes, PROT_NONE);
    if (pages && shared_bytes_map(shared, pages))
        return pages;
    private_unmap(pages);
    return NULL;
}

static void move_to_a_file(struct allocation *allocation)
{
    const size_t bytes = allocation_whole(allocation).bytes;
    const int file = memfd_create("standin-shared", MFD_CLOEXEC);
    allocation->shared = (struct shared_bytes){.process = getpid(), .file = file, .bytes = bytes};
    uint8_t *pages = ftruncate(file, (off_t)bytes) == 0 ? map_anywhere(&allocation->shared) : NULL;
    if (!pages)
        fatal("memfd", "cannot make a file for shared memory");
    if (allocation->bytes)
        memcpy(pages, allocation->bytes, bytes);
    private_free(allocation->bytes, bytes);
    allocation->bytes = pages;
    used_pages_fill(allocation->used_pages);
}

void allocation_stop_sharing(struct allocation *allocation)
{
    if (!allocation_is_imported(allocation))
        close(allocation->shared.file);
    private_unmap(allocation->bytes);
    allocation->bytes = NULL;
}

bool allocation_is_imported(const struct allocation *allocation)
{
    return allocation->shared.bytes && allocation->shared.process != getpid();
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    struct allocation *allocation = allocation_at(address);
    REQUIRE(out && allocation && allocation->kind == MEMORY_DEVICE && !allocation->stream_ordered &&
                !allocation_is_imported(allocation),
            INVALID_VALUE);
    if (!allocation->shared.bytes)
        move_to_a_file(allocation);
    /* A file's number is reused, so the address keeps the handles of two blocks apart. */
    *out = (CUipcMemHandle){{0}};
    memcpy(out->reserved, &allocation->shared, sizeof allocation->shared);
    memcpy(out->reserved + sizeof allocation->shared, &allocation->span.start, sizeof address);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    ENTER(ALLOCATES);
    CUcontext context = NULL;
    struct shared_bytes shared;
    memcpy(&shared, handle.reserved, sizeof shared);
    TRY(context_current(&context));
    REQUIRE(out && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(shared.process != getpid(), INVALID_CONTEXT);
    const uintptr_t start = allocations_find_room(shared.bytes);
    uint8_t *pages = start ? map_anywhere(&shared) : NULL;
    REQUIRE(pages, INVALID_HANDLE);
    struct allocation *allocation = allocation_add(MEMORY_DEVICE, context, start, shared.bytes);
    allocation->shared = shared;
    allocation->bytes = pages;
    used_pages_fill(allocation->used_pages);
    *out = start;
    return CUDA_SUCCESS;
}

/* The descriptor is of a small file that says where the bytes are. */
CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER(PLAIN);
    struct exported_memory exported;
    REQUIRE(out && !flags && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, INVALID_VALUE);
    TRY(physical_export(handle, &exported));
    const int file = memfd_create("standin-exported", MFD_CLOEXEC);
    REQUIRE(file >= 0, OPERATING_SYSTEM);
    if (write(file, &exported, sizeof exported) != sizeof exported)
        fatal("memfd", "cannot describe exported memory");
    memcpy(out, &file, sizeof file);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *file,
                                        CUmemAllocationHandleType type)
{
    ENTER(PLAIN);
    struct exported_memory exported;
    REQUIRE(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                pread((int)(intptr_t)file, &exported, sizeof exported, 0) == sizeof exported,
            INVALID_VALUE);
    return physical_import(&exported, out);
}
