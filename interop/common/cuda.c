/* What the interop libraries ask of the CUDA driver. */
#include "interop/common/cuda.h"

#include "interop/common/error.h"

#include <dlfcn.h>
#include <pthread.h>

/* Declared here so as to build without the toolkit. An exported name never changes its type. */
static struct {
    int (*device_get)(int *device, int ordinal);
    int (*context_retain)(void **context, int device);
    int (*context_release)(int device);
    int (*context_push)(void *context);
    int (*context_pop)(void **context);
    int (*context_synchronize)(void);
    int (*stream_is_capturing)(gpubuf_stream stream, int *status);
    int (*stream_id)(gpubuf_stream stream, unsigned long long *id);
    const char *missing;
} driver;

static void *driver_function(void *library, const char *name)
{
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) {
        driver.missing = name;
    }
    return function;
}

static void load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); /* Kept for good. */
    driver.device_get = driver_function(library, "cuDeviceGet");
    driver.context_retain = driver_function(library, "cuDevicePrimaryCtxRetain");
    driver.context_release = driver_function(library, "cuDevicePrimaryCtxRelease_v2");
    driver.context_push = driver_function(library, "cuCtxPushCurrent_v2");
    driver.context_pop = driver_function(library, "cuCtxPopCurrent_v2");
    driver.context_synchronize = driver_function(library, "cuCtxSynchronize");
    driver.stream_is_capturing = driver_function(library, "cuStreamIsCapturing");
    driver.stream_id = driver_function(library, "cuStreamGetId");
}

static gpubuf_status need_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return driver.missing ? fail(GPUBUF_ERROR_NO_DEVICE, "libcuda.so.1 has no %s", driver.missing)
                          : GPUBUF_OK;
}

static gpubuf_status translate(int result, const char *doing, int device)
{
    return result ? fail(GPUBUF_ERROR_DRIVER, "CUDA error %d while %s device %d", result, doing,
                         device)
                  : GPUBUF_OK;
}

/* Calls `work` with the device's primary context current. Both return a CUresult. */
static int on_device(int ordinal, int (*work)(void *argument), void *argument)
{
    int device = 0;
    void *context = NULL;
    int result = driver.device_get(&device, ordinal);
    result = result ? result : driver.context_retain(&context, device);
    if (result) {
        return result;
    }
    result = driver.context_push(context);
    if (!result) {
        result = work(argument);
        (void)driver.context_pop(&context);
    }
    (void)driver.context_release(device);
    return result;
}

static int synchronize(void *unused)
{
    (void)unused;
    return driver.context_synchronize();
}

gpubuf_status driver_wait_for_device(int device)
{
    const gpubuf_status status = need_driver();
    return status ? status : translate(on_device(device, synchronize, NULL), "waiting for", device);
}

struct stream_facts {
    gpubuf_stream stream;
    int capture_status;
    unsigned long long id;
};

static int learn_facts(void *argument)
{
    struct stream_facts *facts = argument;
    const int result = driver.stream_is_capturing(facts->stream, &facts->capture_status);
    return result || facts->capture_status ? result : driver.stream_id(facts->stream, &facts->id);
}

gpubuf_status driver_identify_stream(int device, gpubuf_stream stream, uint64_t *id)
{
    const gpubuf_status status = need_driver();
    if (status != GPUBUF_OK) {
        return status;
    }
    /* Only the built-in handles need a context to say which stream they mean. */
    struct stream_facts facts = {.stream = stream};
    const int result = (uintptr_t)stream <= STREAM_PER_THREAD
                           ? on_device(device, learn_facts, &facts)
                           : learn_facts(&facts);
    if (result) {
        return translate(result, "identifying a stream of", device);
    }
    if (facts.capture_status) {
        return fail(GPUBUF_ERROR_CAPTURING,
                    "the stream is capturing a CUDA graph, which would go on using this "
                    "memory after it is freed; allocate before the capture");
    }
    *id = facts.id;
    return GPUBUF_OK;
}
