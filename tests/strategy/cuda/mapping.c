/* Virtual memory: its pieces, and who else can use them. */
#include "tests/strategy/cuda/rig.h"

static gpubuf_place_info describe(int place)
{
    gpubuf_place_info info = {.size = sizeof(info)};
    RIG_OK(describe_place, place, &info);
    return info;
}

static gpubuf_block map_new(int device, size_t bytes, size_t chunk_bytes)
{
    gpubuf_block range;
    RIG_OK(reserve, device, bytes, &range);
    RIG_OK(map, device, range.pointer, bytes, chunk_bytes);
    return range;
}

static void unmap_all(const gpubuf_block *range)
{
    RIG(unmap, range->place, range->pointer, range->bytes);
    RIG(unreserve, range);
}

TEST(mapping, only_plain_device_memory_grows_in_place)
{
    cr_assert_gt(rig_open_for_mapping(), 0);
    cr_assert_eq(describe(GPUBUF_HOST).granularity, 0);
    rig_close();
    rig_open((rig_settings){.zero_copy = true});
    cr_assert_eq(describe(0).granularity, 0);
    rig_close();
}

TEST(mapping, a_device_without_virtual_memory_says_so)
{
    if (standin()) {
        standin_settings settings = standin()->settings();
        settings.vmm = false;
        standin()->reset(&settings);
    }
    rig_open((rig_settings){0});
    skip_unless(!device_attribute(0, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
                "needs a GPU without virtual memory management");
    gpubuf_block range;
    cr_assert_eq(describe(0).granularity, 0);
    cr_assert_eq(RIG(reserve, 0, 2 * MIB, &range), GPUBUF_ERROR_UNSUPPORTED);
    rig_close();
}

/* The properties of the memory that is mapped there; false if none is. */
static bool find_mapping(void *address, CUmemAllocationProp *out)
{
    CUmemGenericAllocationHandle handle = 0;
    if (DRIVER_CALL(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *, void *), &handle,
                    address) != CUDA_SUCCESS) {
        return false;
    }
    cr_assert_eq(DRIVER_CALL(cuMemGetAllocationPropertiesFromHandle,
                             (CUmemAllocationProp *, CUmemGenericAllocationHandle), out, handle),
                 0);
    cr_assert_eq(DRIVER_CALL(cuMemRelease, (CUmemGenericAllocationHandle), handle), 0);
    return true;
}

/* `picture` has a character for each granule: '#' where memory must be mapped, '.' where not. */
static void require_mapped(char *base, size_t granule, const char *picture)
{
    CUmemAllocationProp properties;
    for (size_t i = 0; picture[i]; i++) {
        cr_assert_eq(find_mapping(base + i * granule, &properties), picture[i] == '#',
                     "granule %d of %s", (int)i, picture);
    }
}

/* The GPU kit runs a test with this ending alone, since it leaves other processes no memory. */
TEST(mapping, pieces_of_mixed_sizes_map_and_unmap_up_to_a_full_device)
{
    const size_t granule = rig_open_for_mapping();
    RIG_OK(make_current, 0);
    const size_t too_much = (describe(0).total_bytes / GIB + 2) * GIB;
    gpubuf_block range;
    RIG_OK(reserve, 0, GIB + too_much, &range);
    char *base = range.pointer;
    RIG_OK(map, 0, base, 2 * granule, granule);
    RIG_OK(map, 0, base + 2 * granule, 4 * granule, 2 * granule);
    require_mapped(base, granule, "######.");
    cr_assert_eq(RIG(map, 0, base + GIB, too_much, GIB), GPUBUF_ERROR_OUT_OF_MEMORY);
    require_mapped(base + GIB, GIB, "..");
    RIG(unmap, 0, base + granule, 3 * granule);
    require_mapped(base, granule, "#...##.");
    RIG(unmap, 0, base, granule);
    RIG(unmap, 0, base + 4 * granule, 2 * granule);
    RIG(unreserve, &range);
    rig_close();
}

/* The ways to share that new mappings have, as STANDIN_ bits. */
static unsigned sharing_of_new_mapping(size_t granule)
{
    RIG_OK(make_current, 0);
    const gpubuf_block range = map_new(0, granule, granule);
    CUmemAllocationProp found;
    cr_assert(find_mapping(range.pointer, &found));
    unmap_all(&range);
    const unsigned types = found.requestedHandleTypes;
    const unsigned descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return (found.allocFlags.gpuDirectRDMACapable ? STANDIN_RDMA : 0) |
           (types & descriptor ? STANDIN_POSIX_HANDLE : 0) |
           (types & ~descriptor ? STANDIN_FABRIC_HANDLE : 0);
}

TEST(mapping, memory_is_rdma_capable_and_exportable_where_the_device_allows)
{
    const unsigned sharing = sharing_of_new_mapping(rig_open_for_mapping());
    cr_assert_eq((sharing & STANDIN_RDMA) != 0,
                 device_attribute(0, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    cr_assert_eq(
        (sharing & STANDIN_POSIX_HANDLE) != 0,
        device_attribute(0, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
    rig_close();
}

TEST(mapping, only_the_refused_ways_to_share_are_dropped_and_they_are_not_asked_for_again)
{
    const standin_controls *driver = standin_or_skip();
    const unsigned all = STANDIN_RDMA | STANDIN_POSIX_HANDLE | STANDIN_FABRIC_HANDLE;
    standin_hardware hardware = driver->hardware();
    for (hardware.sharing = 0; hardware.sharing <= all; hardware.sharing++) {
        for (hardware.refused_sharing = 0; hardware.refused_sharing <= all;
             hardware.refused_sharing++) {
            driver->set_hardware(&hardware);
            const size_t granule = rig_open_for_mapping();
            const unsigned allowed = hardware.sharing & ~hardware.refused_sharing;
            cr_assert_eq(sharing_of_new_mapping(granule), allowed);
            driver->reset_counters();
            cr_assert_eq(sharing_of_new_mapping(granule), allowed);
            cr_assert_eq(driver->calls("cuMemCreate"), 1);
            rig_close();
        }
    }
}

/* A kernel of device 0 copies the first bytes of `block`, which is device 1's. */
static void require_kernel_reaches(void *block)
{
    const unsigned char *bytes = rig_noise(KIB, 1);
    rig_put(block, bytes, KIB);
    const gpubuf_move move = {rig_alloc(0, KIB), block, KIB, 1, KIB, KIB};
    stream_move(rig.queue.stream, move);
    rig_require_equal(move.to, bytes, KIB);
}

TEST(mapping, a_peer_that_the_program_enables_reaches_what_was_mapped_before_and_after)
{
    need_two_peers();
    const size_t granule = rig_open_for_mapping();
    const gpubuf_block before = map_new(1, granule, granule);
    CUcontext owner = program_uses(1);
    program_uses(0);
    cr_assert_eq(DRIVER_CALL(cuCtxEnablePeerAccess, (CUcontext, unsigned), owner, 0), 0);
    require_kernel_reaches(before.pointer);
    const gpubuf_block after = map_new(1, granule, granule);
    require_kernel_reaches(after.pointer);
    unmap_all(&before);
    unmap_all(&after);
    rig_close();
}

TEST(mapping, opening_memory_to_a_peer_gives_it_no_context)
{
    need_two_peers();
    const size_t granule = rig_open_for_mapping();
    const gpubuf_block range = map_new(0, granule, granule);
    cr_assert_eq(active_contexts(), 1);
    unmap_all(&range);
    rig_close();
}

TEST(mapping, a_tile_is_copied_from_a_peer_across_pieces)
{
    need_two_peers();
    const size_t granule = rig_open_for_mapping();
    const gpubuf_block range = map_new(1, 2 * granule, granule);
    cr_assert(RIG(can_peer, 0, 1));
    require_kernel_reaches(rig_alloc(1, KIB));
    const unsigned char *bytes = rig_noise(range.bytes, 1);
    rig_put(range.pointer, bytes, range.bytes);
    const gpubuf_move tile = {rig_alloc(0, 400), range.pointer, 100, 4, 100, granule / 2};
    RIG_OK(copy_device, rig.queue, 1, &tile, 1);
    for (size_t row = 0; row < tile.rows; row++) {
        rig_require_equal((char *)tile.to + row * 100, bytes + row * tile.from_pitch, 100);
    }
    unmap_all(&range);
    rig_close();
}

TEST(mapping, devices_are_peers_only_if_the_driver_says_so)
{
    skip_unless(gpu_is_available() && use_devices(2, false), "needs two GPUs");
    const size_t granule = rig_open_for_mapping();
    int possible = 0;
    cr_assert_eq(DRIVER_CALL(cuDeviceCanAccessPeer, (int *, CUdevice, CUdevice), &possible, 0, 1),
                 0);
    const gpubuf_block range = map_new(1, granule, granule);
    cr_assert_eq(RIG(can_peer, 0, 1), possible);
    unmap_all(&range);
    rig_close();
}

TEST(mapping, a_peer_that_refuses_costs_the_owner_nothing)
{
    const standin_controls *driver = standin_or_skip();
    need_devices(3);
    const size_t granule = rig_open_for_mapping();
    program_uses(2);
    stream_trap(NULL);
    cr_assert_neq(DRIVER_CALL(cuStreamSynchronize, (CUstream), NULL), 0);
    const gpubuf_block range = map_new(1, granule, granule);
    ASSERT_HAS(rig_warnings(), "device 2 cannot reach");
    cr_assert_not(RIG(can_peer, 2, 1));
    cr_assert(RIG(can_peer, 0, 1));
    require_kernel_reaches(range.pointer);
    driver->reset_counters();
    const gpubuf_block next = map_new(1, granule, granule);
    cr_assert_eq(driver->calls("cuMemSetAccess"), 1);
    unmap_all(&range);
    unmap_all(&next);
    rig_close();
}
