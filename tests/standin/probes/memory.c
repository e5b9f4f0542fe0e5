/* What the driver and its libraries need of device memory, and what a reset gives back. */
#include "tests/standin/probes/probe.h"

static void fill_the_device(void)
{
    CUdeviceptr address = 0;
    for (size_t bytes = free_device_bytes(); bytes >= KIB; bytes /= 2)
        while (cu.MemAlloc(&address, bytes) == CUDA_SUCCESS) {
        }
}

static void answer_whether(CUresult result, outcome if_not)
{
    if (result == CUDA_SUCCESS)
        answer(AS_ASSUMED, "yes");
    else
        answer(result == CUDA_ERROR_NOT_SUPPORTED ? SKIPPED : if_not, "no: %s",
               result_name(result));
}

/* Spilling needs all of these. gpubuf leaves headroom, so a "no" matters only without it. */
void probe_full_device(void)
{
    const size_t bytes = 256 * MIB;
    CUstream stream = NULL;
    CUevent event = NULL;
    void *locked = NULL;
    fill_the_device();
    ask("Can a stream be created with no device memory free?");
    answer_whether(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING), DIFFERS_HARMLESSLY);
    ask("Can an event be created with no device memory free?");
    answer_whether(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING), DIFFERS_HARMLESSLY);
    ask("Can 4 MiB be allocated page-locked with no device memory free?");
    answer_whether(cu.MemHostAlloc(&locked, 4 * MIB, 0), DIFFERS_HARMLESSLY);
    ask("Can %zu MiB be allocated page-locked with no device memory free?", bytes / MIB);
    answer_whether(cu.MemHostAlloc(&locked, bytes, CU_MEMHOSTALLOC_PORTABLE), DIFFERS_HARMLESSLY);
    ask("Can %zu MiB be registered with no device memory free?", bytes / MIB);
    answer_whether(cu.MemHostRegister(pageable_memory(bytes), bytes, CU_MEMHOSTREGISTER_PORTABLE),
                   DIFFERS_HARMLESSLY);
}

/* Compute capability 5.0 is the oldest that CUDA 12 runs on; the driver compiles it for any later.
 */
static const char empty_kernel[] = ".version 6.0\n"
                                   ".target sm_50\n"
                                   ".address_size 64\n"
                                   ".visible .entry nothing()\n"
                                   "{\n"
                                   "    ret;\n"
                                   "}\n";

static void launch_first_kernel(CUstream stream)
{
    if (standin) {
        MUST((CUresult)standin->launch(stream, NULL, NULL, 0, NULL, 0));
        return;
    }
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    MUST(FUNCTION(ModuleLoadData, 2000)(&module, empty_kernel));
    MUST(FUNCTION(ModuleGetFunction, 2000)(&kernel, module, "nothing"));
    MUST(FUNCTION(LaunchKernel, 4000)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
}

/* Returns what is free now. */
static size_t answer_memory_taken(size_t free_before)
{
    const size_t free_now = free_device_bytes();
    answer(MEASURED, "%.1f MiB", ((double)free_before - (double)free_now) / (double)MIB);
    return free_now;
}

typedef int cublas_create(void **handle);

static cublas_create *find_cublas_create(void)
{
    static const char *const files[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so"};
    cublas_create *create = NULL;
    for (size_t i = 0; i < COUNT(files) && !create; i++) {
        void *library = dlopen(files[i], RTLD_LAZY | RTLD_LOCAL);
        *(void **)&create = library ? dlsym(library, "cublasCreate_v2") : NULL;
    }
    return create;
}

void probe_first_use(void)
{
    size_t free_bytes = free_device_bytes();
    ask("How much device memory does a first stream take?");
    CUstream stream = new_stream();
    free_bytes = answer_memory_taken(free_bytes);

    ask("How much device memory does a first launch take, of an empty kernel?");
    launch_first_kernel(stream);
    MUST(cu.StreamSynchronize(stream));
    free_bytes = answer_memory_taken(free_bytes);

    ask("How much device memory does cublasCreate take?");
    cublas_create *create = standin ? NULL : find_cublas_create();
    if (!create)
        stop(SKIPPED, "needs cuBLAS and a real driver");
    const int status = create(&(void *){NULL});
    if (status != 0)
        stop(SKIPPED, "cublasCreate failed with status %d", status);
    answer_memory_taken(free_bytes);
}

/* gpubuf notices a reset by the context's id, which it asks for with the handle from before. */
static void answer_whether_id_changed(CUcontext context, unsigned long long before)
{
    unsigned long long id = before;
    const CUresult result = FUNCTION(CtxGetId, 12000)(context, &id);
    if (result == CUDA_SUCCESS)
        answer(id != before ? AS_ASSUMED : CONTRADICTS, id != before ? "yes: a new id" : "no");
    else
        answer(AS_ASSUMED, "yes: %s", result_name(result));
}

void probe_reset(void)
{
    CUcontext context = make_current(0);
    unsigned long long id = 0;
    MUST(FUNCTION(CtxGetId, 12000)(context, &id));
    MUST(FUNCTION(DevicePrimaryCtxReset, 11000)(0));
    ask("Does cuCtxGetId of the old handle show a reset of the device?");
    answer_whether_id_changed(context, id);
    make_current(0);
    ask("Does it still, once the device is in use again?");
    answer_whether_id_changed(context, id);

    /* After a reset gpubuf touches nothing that it made, so memory that outlives one is lost. */
    ask("Does a reset of the device give back memory that cuMemMap has mapped?");
    const size_t bytes = 64 * mapping_granule();
    const CUmemAllocationProp properties = memory_on(0);
    CUdeviceptr base = 0;
    MUST(cu.MemAddressReserve(&base, bytes, 0, 0, 0));
    MUST(map_piece(base, bytes, &properties, 1));
    const size_t free_before = free_device_bytes();
    MUST(FUNCTION(DevicePrimaryCtxReset, 11000)(0));
    make_current(0);
    const bool given_back = free_device_bytes() > free_before + bytes / 2;
    answer(given_back ? AS_ASSUMED : DIFFERS_HARMLESSLY, given_back ? "yes" : "no");
}
