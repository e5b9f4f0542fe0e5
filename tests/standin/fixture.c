/* Loads the driver as the plugins do, and makes the objects that tests need. */
#include "tests/standin/fixture.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct driver_functions cu;
const standin_controls *standin;
CUcontext context;
CUstream s, s2;

static uint32_t *stall_word;

static const char *name_of(CUresult result)
{
    const char *name = NULL;
    return cu.GetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

void expect_result(CUresult got, CUresult wanted, const char *call, const char *file, int line)
{
    /* A passing assertion costs a message to the runner, and some tests make a million calls. */
    if (got != wanted)
        cr_assert_fail("%s:%d: %s gave %s, not %s", file, line, call, name_of(got),
                       name_of(wanted));
}

void (*driver_function(const char *name, int version))(void)
{
    void *address = NULL;
    void (*function)(void) = NULL;
    if (cu.GetProcAddress(name, &address, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL) ==
        CUDA_SUCCESS)
        memcpy(&function, &address, sizeof function);
    return function;
}

static void (*required(const char *name, int version))(void)
{
    void (*function)(void) = driver_function(name, version);
    if (!function)
        cr_assert_fail("the driver lacks %s at version %d", name, version);
    return function;
}

void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    void *finder = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!finder)
        cr_skip_test("no CUDA driver of version 12.0 or later");
    memcpy(&cu.GetProcAddress, &finder, sizeof finder);
#define RESOLVE(name, version) cu.name = (PFN_cu##name##_v##version)required("cu" #name, version);
    DRIVER_FUNCTIONS(RESOLVE)
    standin = standin_find();
}

void open_device(void)
{
    load_driver();
    const CUresult started = cu.Init(0);
    if (started == CUDA_ERROR_NO_DEVICE)
        cr_skip_test("no GPU");
    OK(started);
    OK(cu.DevicePrimaryCtxRetain(&context, 0));
    OK(cu.CtxSetCurrent(context));
    s = new_stream(CU_STREAM_NON_BLOCKING);
    s2 = new_stream(CU_STREAM_NON_BLOCKING);
    stall_word = NULL;
}

void open_standin(void)
{
    standin = standin_find();
    if (!standin)
        cr_skip_test("needs the stand-in driver's controls");
    else
        reopen_standin(standin->settings());
}

void reopen_standin(standin_settings settings)
{
    standin->reset(&settings);
    standin->count_violations(true);
    open_device();
}

bool has_attribute(CUdevice_attribute attribute)
{
    int value = 0;
    return cu.DeviceGetAttribute(&value, attribute, 0) == CUDA_SUCCESS && value;
}

void require_attribute(CUdevice_attribute attribute, const char *name)
{
    if (!has_attribute(attribute))
        cr_skip_test("the device lacks %s", name);
}

CUdeviceptr device_memory(size_t bytes)
{
    CUdeviceptr address = 0;
    OK(cu.MemAlloc(&address, bytes));
    return address;
}

void *locked_memory(size_t bytes)
{
    void *block = NULL;
    OK(cu.MemHostAlloc(&block, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    return block;
}

CUdeviceptr managed_memory(size_t bytes)
{
    CUdeviceptr address = 0;
    NEEDS(MANAGED_MEMORY);
    OK(cu.MemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    return address;
}

CUstream new_stream(unsigned flags)
{
    CUstream stream = NULL;
    OK(cu.StreamCreate(&stream, flags));
    return stream;
}

CUevent new_event(void)
{
    CUevent event = NULL;
    OK(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

CUevent recorded_on(CUstream stream)
{
    CUevent event = new_event();
    OK(cu.EventRecord(event, stream));
    return event;
}

uint32_t word_at(CUdeviceptr address)
{
    uint32_t word = 0;
    OK(cu.CtxSynchronize());
    OK(cu.MemcpyDtoH(&word, address, sizeof word));
    return word;
}

void *pointer_to(CUdeviceptr address)
{
    return (void *)(uintptr_t)address;
}

CUmemAllocationProp memory_on(CUdevice device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

CUmemGenericAllocationHandle new_handle(size_t bytes)
{
    const CUmemAllocationProp properties = memory_on(0);
    CUmemGenericAllocationHandle handle = 0;
    NEEDS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    OK(cu.MemCreate(&handle, bytes, &properties, 0));
    return handle;
}

CUdeviceptr reserve(size_t bytes)
{
    CUdeviceptr address = 0;
    NEEDS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    OK(cu.MemAddressReserve(&address, bytes, 0, 0, 0));
    return address;
}

CUresult allow_access(CUdeviceptr address, size_t bytes, CUdevice device)
{
    const CUmemAccessDesc access = {.location = memory_on(device).location,
                                    .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cu.MemSetAccess(address, bytes, &access, 1);
}

void map_new(CUdeviceptr address, size_t bytes)
{
    const CUmemGenericAllocationHandle handle = new_handle(bytes);
    OK(cu.MemMap(address, bytes, 0, handle, 0));
    OK(allow_access(address, bytes, 0));
    OK(cu.MemRelease(handle));
}

void stall_stream(CUstream stream)
{
    if (!stall_word)
        stall_word = locked_memory(sizeof *stall_word);
    __atomic_store_n(stall_word, 0, __ATOMIC_RELEASE);
    OK(cu.StreamWaitValue32(stream, (uintptr_t)stall_word, 1, CU_STREAM_WAIT_VALUE_EQ));
}

void resume_stream(void)
{
    __atomic_store_n(stall_word, 1, __ATOMIC_RELEASE);
}

struct thread_call {
    CUresult (*function)(void);
    CUresult result;
};

static void *run_thread_call(void *argument)
{
    struct thread_call *call = argument;
    call->result = call->function();
    return NULL;
}

CUresult on_new_thread(CUresult (*function)(void))
{
    struct thread_call call = {.function = function};
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, run_thread_call, &call), 0);
    pthread_join(thread, NULL);
    return call.result;
}

void expect_abort(void (*function)(void), const char *cause)
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        function();
        _exit(0);
    }
    close(ends[1]);
    int status = 0;
    char message[512] = {0};
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    cr_assert(read(ends[0], message, sizeof message - 1) > 0 && strstr(message, cause), "%s",
              message);
    close(ends[0]);
}

CUgraphExec finish_graph(void)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cu.StreamEndCapture(s, &graph));
    OK(cu.GraphInstantiateWithFlags(&executable, graph, 0));
    OK(cu.GraphDestroy(graph));
    return executable;
}
