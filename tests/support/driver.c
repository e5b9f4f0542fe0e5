/* Finds the driver, and holds streams back on either kind. */
#include "tests/support/driver.h"

#include "tests/support/require.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    DRIVER_API_VERSION = 12000,
    STREAM_NON_BLOCKING = 1,
    STALL_MILLISECONDS = 1000,
    DELAY_MILLISECONDS = 20,
    MAX_STALLS = 64,
};

typedef int function_finder(const char *name, driver_entry **out, int version, uint64_t flags,
                            int *found);
typedef void host_function(void *argument);

/* A stall of a real GPU. */
typedef struct {
    gpubuf_context *_Atomic context;
} gate;

static const standin_controls *controls;
static function_finder *find_function;
static gate gates[MAX_STALLS];
static atomic_size_t gates_used;

static void open_driver(void)
{
    controls = standin_find();
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (driver) {
        void *symbol = dlsym(driver, "cuGetProcAddress_v2");
        memcpy((void *)&find_function, (const void *)&symbol, sizeof symbol);
        dlclose(driver);
    }
}

const standin_controls *standin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    return controls;
}

driver_entry *driver_function(const char *name)
{
    (void)standin();
    driver_entry *function = NULL;
    REQUIRE(find_function && find_function(name, &function, DRIVER_API_VERSION, 0, NULL) == 0 &&
                function,
            "the driver has no %s", name);
    return function;
}

static int count_devices(void)
{
    if (standin()) {
        return standin()->settings().device_count;
    }
    int count = 0;
    if (find_function && DRIVER_CALL(cuInit, (unsigned), 0) == 0) {
        (void)DRIVER_CALL(cuDeviceGetCount, (int *), &count);
    }
    return count;
}

bool gpu_is_available(void)
{
#ifdef HAVE_CUDA
    return count_devices() > 0;
#else
    return false;
#endif
}

bool use_devices(int count, bool peer_access)
{
    if (standin()) {
        standin_settings settings = standin()->settings();
        settings.device_count = count;
        settings.peer_access = peer_access;
        standin()->reset(&settings);
    }
    return count_devices() >= count;
}

gpubuf_stream new_stream(gpubuf_context *context)
{
    gpubuf_stream stream = NULL;
    REQUIRE_OK(gpubuf_context_make_current(context));
    REQUIRE(
        DRIVER_CALL(cuStreamCreate, (gpubuf_stream *, unsigned), &stream, STREAM_NON_BLOCKING) == 0,
        "cuStreamCreate failed");
    return stream;
}

void destroy_stream(gpubuf_stream stream)
{
    REQUIRE(DRIVER_CALL(cuStreamDestroy, (gpubuf_stream), stream) == 0, "cuStreamDestroy failed");
}

bool runs_on_gpu(gpubuf_context *context)
{
    return gpubuf_context_device(context) != GPUBUF_HOST &&
           gpubuf_has_device(gpubuf_context_runtime(context));
}

static void launch_host_function(gpubuf_context *context, host_function *function, void *argument)
{
    REQUIRE(DRIVER_CALL(cuLaunchHostFunc, (gpubuf_stream, host_function *, void *),
                        gpubuf_context_stream(context), function, argument) == 0,
            "cuLaunchHostFunc failed");
}

/* Bounded, since real streams share hardware queues and one thread for host functions. */
static void wait_at_gate(void *argument)
{
    gate *closed = argument;
    for (int waited = 0; waited < STALL_MILLISECONDS && atomic_load(&closed->context); waited++) {
        usleep(1000);
    }
}

void stall(gpubuf_context *context)
{
    if (!runs_on_gpu(context)) {
        return;
    }
    if (standin()) {
        REQUIRE(standin()->stall(gpubuf_context_stream(context)) == 0, "cannot stall");
        return;
    }
    gate *closed = &gates[atomic_fetch_add(&gates_used, 1) % MAX_STALLS];
    atomic_store(&closed->context, context);
    launch_host_function(context, wait_at_gate, closed);
}

void resume(gpubuf_context *context)
{
    if (runs_on_gpu(context) && standin()) {
        REQUIRE(standin()->release(gpubuf_context_stream(context)) == 0, "cannot resume");
    }
    for (size_t i = 0; i < MAX_STALLS; i++) {
        gpubuf_context *expected = context;
        atomic_compare_exchange_strong(&gates[i].context, &expected, NULL);
    }
}

static void sleep_briefly(void *unused)
{
    (void)unused;
    usleep(DELAY_MILLISECONDS * 1000);
}

void delay(gpubuf_context *context)
{
    if (runs_on_gpu(context) && !standin()) {
        launch_host_function(context, sleep_briefly, NULL);
    }
}

void let_the_gpu_catch_up(void)
{
    if (standin()) {
        standin()->run_pending();
    }
}

void require_nothing_pending(void)
{
    if (standin()) {
        REQUIRE(standin()->pending() == 0, "%zu operations are pending", standin()->pending());
    }
}

void require_driver_holds_nothing(void)
{
    if (!standin()) {
        return;
    }
    const standin_resources held = standin()->resources();
    REQUIRE(
        held.device_bytes + held.locked_bytes + held.managed_bytes + held.streams + held.events +
                held.graphs + held.handles + held.mappings + held.reservations ==
            0,
        "the driver still holds: %zu device, %zu page-locked and %zu managed bytes; %zu streams, "
        "%zu events, %zu graphs, %zu handles, %zu mappings, %zu reservations",
        held.device_bytes, held.locked_bytes, held.managed_bytes, held.streams, held.events,
        held.graphs, held.handles, held.mappings, held.reservations);
}
