/* Loads libcuda.so.1, and turns its results into statuses and words. */
#include "plugins/backend/cuda/driver.h"

#include "common/try.h"

#include <dlfcn.h>
#include <string.h>

enum {
    OLDEST_DRIVER = 12000, /* the first with cuStreamGetId and cuCtxGetId */
    /* Faults that toolkits before 12.8 do not name. */
    RESULT_CONTAINED = 226,
    RESULT_TENSOR_MEMORY_LEAK = 721
};

typedef void driver_function(void);

static driver_function *as_function(void *address)
{
    driver_function *function = NULL;
    memcpy(&function, &address, sizeof(function));
    return function;
}

driver_function *driver_find(const cuda_driver *driver, const char *name, int version)
{
    void *address = NULL;
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SUCCESS;
    if (version > driver->version ||
        driver->GetProcAddress(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                               &found) != CUDA_SUCCESS) {
        return NULL;
    }
    return as_function(address);
}

/* Sets `missing` to the name if a required function is not there. */
static driver_function *find_noting(const cuda_driver *driver, const char *name, int version,
                                    bool required, const char **missing)
{
    driver_function *function = driver_find(driver, name, version);
    if (!function && required) {
        *missing = name;
    }
    return function;
}

/* Gives the name of a required function that is missing, or NULL. */
static const char *find_all(cuda_driver *driver)
{
    const char *missing = NULL;
#define FIND(name, version, required)                                                              \
    driver->name =                                                                                 \
        (PFN_cu##name##_v##version)find_noting(driver, "cu" #name, version, required, &missing);
    DRIVER_FUNCTIONS(FIND)
#undef FIND
    return missing;
}

/* After these, every call on the context fails until the process ends. */
static bool is_fault(CUresult result)
{
    switch ((int)result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case RESULT_CONTAINED:
    case RESULT_TENSOR_MEMORY_LEAK:
        return true;
    default:
        return false;
    }
}

bool driver_is_lost(CUresult result)
{
    return is_fault(result) || result == CUDA_ERROR_DEINITIALIZED;
}

gpubuf_status driver_failure(const cuda_driver *driver, driver_fail *fail, const char *call,
                             CUresult result)
{
    const char *name = NULL;
    const char *text = NULL;
    if (driver->GetErrorName(result, &name) != CUDA_SUCCESS ||
        driver->GetErrorString(result, &text) != CUDA_SUCCESS) {
        return fail(GPUBUF_ERROR_DRIVER, "%s failed with CUDA error %d", call, (int)result);
    }
    gpubuf_status status = GPUBUF_ERROR_DRIVER;
    const char *advice = "";
    if (is_fault(result)) {
        status = GPUBUF_ERROR_DEVICE_FAULT;
        advice = "; earlier work faulted and the device is lost to this process: find the kernel "
                 "with flow = sync or compute-sanitizer";
    } else if (result == CUDA_ERROR_DEINITIALIZED) {
        /* Queued work will never run, as after a fault, so that releases at exit complete. */
        status = GPUBUF_ERROR_DEVICE_FAULT;
        advice = "; the process is exiting";
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_NOT_READY) {
        /* From anything but a query, NOT_READY is how WSL2 says that memory is short. */
        status = GPUBUF_ERROR_OUT_OF_MEMORY;
    } else if (result == CUDA_ERROR_NOT_SUPPORTED) {
        status = GPUBUF_ERROR_UNSUPPORTED;
    } else if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
               result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) {
        status = GPUBUF_ERROR_CAPTURING;
        advice = "; call gpubuf_context_begin_capture before capturing a context's stream";
    }
    return fail(status, "%s failed with %s (%s)%s", call, name, text, advice);
}

/* Words a result which means that the driver cannot be used at all; GPUBUF_OK for any other. */
static gpubuf_status refuse_if_unusable(driver_fail *fail, CUresult result)
{
    switch (result) {
    case CUDA_ERROR_STUB_LIBRARY:
        return fail(GPUBUF_ERROR_NO_DEVICE,
                    "no CUDA driver: libcuda.so.1 is the toolkit's stub; install the NVIDIA "
                    "driver, and keep the stubs folder out of LD_LIBRARY_PATH");
    case CUDA_ERROR_NO_DEVICE:
        return fail(GPUBUF_ERROR_NO_DEVICE,
                    "no GPU: the CUDA driver sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES");
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return fail(GPUBUF_ERROR_NO_DEVICE,
                    "no usable CUDA driver: libcuda.so.1 does not match the kernel module or the "
                    "GPU; check nvidia-smi");
    case CUDA_ERROR_NOT_INITIALIZED:
        return fail(GPUBUF_ERROR_FORKED,
                    "the CUDA driver refuses to start, as it does in a forked child of a process "
                    "that used it; fork before the first use of the GPU, or exec");
    default:
        return GPUBUF_OK;
    }
}

/* For the calls that come before the driver's error names are found. */
static gpubuf_status check_start(driver_fail *fail, const char *call, CUresult result)
{
    const gpubuf_status status = refuse_if_unusable(fail, result);
    return status || result == CUDA_SUCCESS
               ? status
               : fail(GPUBUF_ERROR_DRIVER, "%s failed with CUDA error %d; check nvidia-smi", call,
                      (int)result);
}

static gpubuf_status start(cuda_driver *driver, void *library, driver_fail *fail)
{
    const PFN_cuInit_v2000 init = (PFN_cuInit_v2000)as_function(dlsym(library, "cuInit"));
    const PFN_cuDriverGetVersion_v2020 get_version =
        (PFN_cuDriverGetVersion_v2020)as_function(dlsym(library, "cuDriverGetVersion"));
    if (!init || !get_version) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "no CUDA driver: libcuda.so.1 is not one");
    }
    TRY(check_start(fail, "cuInit", init(0)));
    TRY(check_start(fail, "cuDriverGetVersion", get_version(&driver->version)));
    driver->GetProcAddress =
        (PFN_cuGetProcAddress_v12000)as_function(dlsym(library, "cuGetProcAddress_v2"));
    if (driver->version < OLDEST_DRIVER || !driver->GetProcAddress) {
        return fail(GPUBUF_ERROR_NO_DEVICE,
                    "no usable CUDA driver: this one is for CUDA %d.%d; install one for 12.0 or "
                    "later",
                    driver->version / 1000, driver->version % 1000 / 10);
    }
    const char *missing = find_all(driver);
    if (missing) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "no usable CUDA driver: it lacks %s", missing);
    }
    const CUresult result = driver->DeviceGetCount(&driver->device_count);
    const bool none = result == CUDA_SUCCESS && driver->device_count == 0;
    return check_start(fail, "cuDeviceGetCount", none ? CUDA_ERROR_NO_DEVICE : result);
}

gpubuf_status driver_load(cuda_driver *driver, driver_fail *fail)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        return fail(GPUBUF_ERROR_NO_DEVICE, "no CUDA driver: %s; install the NVIDIA driver",
                    dlerror());
    }
    const gpubuf_status status = start(driver, library, fail);
    dlclose(library);
    return status;
}

CUresult driver_scope_open(const cuda_driver *driver, CUcontext context, driver_scope *out)
{
    CUcontext current = NULL;
    CUresult result = driver->CtxGetCurrent(&current);
    driver_scope scope = {.pushed = current != context,
                          .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    if (result == CUDA_SUCCESS && scope.pushed) {
        result = driver->CtxPushCurrent(context);
    }
    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = driver->ThreadExchangeStreamCaptureMode(&scope.capture_mode);
    if (result == CUDA_SUCCESS) {
        *out = scope;
    } else if (scope.pushed) {
        (void)driver->CtxPopCurrent(&current);
    }
    return result;
}

void driver_scope_close(const cuda_driver *driver, const driver_scope *scope)
{
    CUstreamCaptureMode mode = scope->capture_mode;
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        (void)driver->ThreadExchangeStreamCaptureMode(&mode);
    }
    CUcontext popped = NULL;
    if (scope->pushed) {
        (void)driver->CtxPopCurrent(&popped);
    }
}

CUresult driver_is_capturing(const cuda_driver *driver, CUstream stream, bool *out)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = driver->StreamIsCapturing(stream, &capture);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        return result;
    }
    *out = result != CUDA_SUCCESS || capture != CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}
