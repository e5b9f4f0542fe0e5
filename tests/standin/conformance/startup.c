/* Initialisation, finding functions, devices, contexts and fork. */
#include "tests/standin/fixture.h"

#include <sys/wait.h>
#include <unistd.h>

SUITE(before_init, load_driver);
SUITE(startup, open_device);

Test(before_init, allocation_is_refused)
{
    CUdeviceptr address = 0;
    int version = 0;
    ANSWERS(cu.MemAlloc(&address, 256), NOT_INITIALIZED);
    OK(cu.DriverGetVersion(&version));
    cr_assert_geq(version, 12000);
}

Test(startup, allocation_needs_a_current_context)
{
    CUdeviceptr address = 0;
    OK(cu.CtxSetCurrent(NULL));
    ANSWERS(cu.MemAlloc(&address, 256), INVALID_CONTEXT);
}

Test(startup, an_ordinal_past_the_last_device_is_invalid)
{
    int count = 0;
    CUdevice device = 0;
    OK(cu.DeviceGetCount(&count));
    ANSWERS(cu.DeviceGet(&device, count + 6), INVALID_DEVICE);
}

Test(startup, attributes)
{
    static const struct {
        CUdevice_attribute attribute;
        int value;
        bool on_every_gpu;
    } recorded[] = {
        {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3, false},
        {CU_DEVICE_ATTRIBUTE_MAX_PITCH, INT32_MAX, true},
        {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1, false},
        {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0, false},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1, false},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1, false},
        {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1, false},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1, false},
        {CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 1, false},
    };
    for (size_t i = 0; i < sizeof recorded / sizeof *recorded; i++) {
        int value = -1;
        OK(cu.DeviceGetAttribute(&value, recorded[i].attribute, 0));
        if (standin || recorded[i].on_every_gpu)
            cr_expect_eq(value, recorded[i].value, "attribute %d", (int)recorded[i].attribute);
    }
}

Test(startup, a_missing_function_is_success_with_null)
{
    void *address = &address;
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
    OK(cu.GetProcAddress("cuNoSuchFunction", &address, 12000, 0, &status));
    cr_assert(!address && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    OK(cu.GetProcAddress("cuMemAllocAsync", &address, 11000, 0, &status));
    cr_assert(!address && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

#if CUDA_VERSION >= 13000
Test(startup, the_requested_version_picks_the_signature)
{
    static const struct {
        const char *name;
        int before, since;
    } changes[] = {
        {"cuCtxSynchronize", 12090, 13000},   {"cuCtxGetDevice", 12090, 13000},
        {"cuMemPrefetchAsync", 12010, 12020}, {"cuMemAdvise", 12010, 12020},
        {"cuMemcpyBatchAsync", 12080, 13000}, {"cuStreamGetCtx", 12040, 12050},
    };
    if (!FUNCTION(cuCtxGetDevice, 13000))
        cr_skip_test("needs a 13.0 driver");
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++) {
        void (*older)(void) = driver_function(changes[i].name, changes[i].before);
        void (*newer)(void) = driver_function(changes[i].name, changes[i].since);
        cr_expect(older && newer && older != newer, "%s", changes[i].name);
    }
    CUdevice device = -1;
    OK(cu.CtxSetCurrent(NULL));
    OK(FUNCTION(cuCtxGetDevice, 13000)(&device, context));
    OK(FUNCTION(cuCtxSynchronize, 13000)(context));
    cr_assert_eq(device, 0);
}
#endif

Test(startup, contexts_form_a_stack)
{
    CUcontext seen = NULL;
    CUdevice device = -1;
    OK(cu.CtxPushCurrent(context));
    OK(cu.CtxPopCurrent(&seen));
    cr_assert_eq(seen, context);
    OK(cu.CtxGetDevice(&device));
    cr_assert_eq(device, 0);
    OK(cu.CtxPopCurrent(&seen));
    OK(cu.CtxGetCurrent(&seen));
    cr_assert_null(seen);
    ANSWERS(cu.CtxPopCurrent(&seen), INVALID_CONTEXT);
}

Test(startup, the_last_release_frees_the_contexts_memory)
{
    const CUdeviceptr address = device_memory(MIB);
    OK(cu.DevicePrimaryCtxRelease(0));
    OK(cu.DevicePrimaryCtxRetain(&context, 0));
    OK(cu.CtxSetCurrent(context));
    ANSWERS(cu.MemFree(address), INVALID_VALUE);
}

Test(startup, a_reset_ends_the_context_but_not_its_retains)
{
    unsigned long long before = 0;
    unsigned long long after = 0;
    int active = -1;
    OK(cu.CtxGetId(context, &before));
    OK(cu.DevicePrimaryCtxReset(0));
    OK(cu.DevicePrimaryCtxGetState(0, &(unsigned){0}, &active));
    cr_assert_eq(active, 0);
    OK(cu.DevicePrimaryCtxRetain(&context, 0));
    OK(cu.CtxGetId(context, &after));
    cr_assert_neq(before, after);
    OK(cu.DevicePrimaryCtxRelease(0));
    OK(cu.DevicePrimaryCtxRelease(0));
}

Test(startup, a_forked_child_has_no_driver)
{
    CUevent event = recorded_on(s);
    const pid_t child = fork();
    if (child == 0) {
        CUdeviceptr address = 0;
        _exit((cu.Init(0) != CUDA_ERROR_NOT_INITIALIZED) |
              (cu.MemAlloc(&address, 256) != CUDA_ERROR_NOT_INITIALIZED) << 1 |
              (cu.EventQuery(event) != CUDA_SUCCESS) << 2);
    }
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0, "wait status %#x", status);
    OK(cu.MemFree(device_memory(256)));
}
