/* Finds the driver, and holds streams back on either kind. */
#include "tests/support/driver.h"

#include "tests/support/gpu_kernel.h"
#include "tests/support/opencl.h"
#include "tests/support/rehearsal.h"
#include "tests/support/require.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum {
    DRIVER_API_VERSION = 12000,
    STREAM_NON_BLOCKING = 1,
    LAST_SPECIAL_STREAM = 2,      /* NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD */
    DELAY_NANOSECONDS = 20000000, /* the host gets through any test's next steps in less */
    POLL_MICROSECONDS = 100,
};

typedef int function_finder(const char *name, driver_entry **out, int version, uint64_t flags,
                            int *found);

static const standin_controls *controls;
static function_finder *find_function;

static void open_driver(void)
{
    controls = standin_find();
    if (rehearsal_begin(controls)) {
        controls = NULL;
    }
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
    return testing_opencl() ? NULL : controls;
}

driver_entry *driver_function(const char *name)
{
    REQUIRE(!testing_opencl(), "%s on an OpenCL stack: begin the test with cuda_or_skip()", name);
    (void)standin();
    driver_entry *function = rehearsal_function(name);
    if (!function && find_function) {
        (void)find_function(name, &function, DRIVER_API_VERSION, 0, NULL);
    }
    REQUIRE(function, "the driver has no %s", name);
    return function;
}

static int count_devices(void)
{
    if (testing_opencl()) {
        return 1;
    }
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

bool gpu_is_real(void)
{
    return gpu_is_available() && !standin_find();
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
    if (testing_opencl()) {
        return opencl_new_queue();
    }
    gpubuf_stream stream = NULL;
    REQUIRE_OK(gpubuf_context_make_current(context));
    REQUIRE(
        DRIVER_CALL(cuStreamCreate, (gpubuf_stream *, unsigned), &stream, STREAM_NON_BLOCKING) == 0,
        "cuStreamCreate failed");
    return stream;
}

void destroy_stream(gpubuf_stream stream)
{
    if (testing_opencl()) {
        opencl_release_queue(stream);
        return;
    }
    REQUIRE(DRIVER_CALL(cuStreamDestroy, (gpubuf_stream), stream) == 0, "cuStreamDestroy failed");
}

bool runs_on_gpu(gpubuf_context *context)
{
    return gpubuf_context_device(context) != GPUBUF_HOST &&
           gpubuf_has_device(gpubuf_context_runtime(context));
}

gpubuf_stream launch_stream(gpubuf_context *context)
{
    gpubuf_stream stream = gpubuf_context_stream(context);
    if ((uintptr_t)stream <= LAST_SPECIAL_STREAM) {
        REQUIRE_OK(gpubuf_context_make_current(context));
    }
    return stream;
}

void stall_stream(gpubuf_stream stream)
{
    if (standin()) {
        REQUIRE(standin()->stall(stream) == 0, "cannot stall");
    } else {
        gpu_kernel_launch(stream, (kernel_job){.wait_nanoseconds = STALL_NANOSECONDS});
    }
}

void resume_stream(gpubuf_stream stream)
{
    if (standin()) {
        REQUIRE(standin()->release(stream) == 0, "cannot resume");
    } else {
        gpu_kernel_release(stream);
    }
}

void delay_stream(gpubuf_stream stream)
{
    if (!standin()) {
        gpu_kernel_launch(stream, (kernel_job){.wait_nanoseconds = DELAY_NANOSECONDS});
    }
}

void stall(gpubuf_context *context)
{
    if (runs_on_gpu(context)) {
        stall_stream(launch_stream(context));
    }
}

void resume(gpubuf_context *context)
{
    if (runs_on_gpu(context)) {
        resume_stream(launch_stream(context));
    }
}

void delay(gpubuf_context *context)
{
    if (runs_on_gpu(context)) {
        delay_stream(launch_stream(context));
    }
}

void let_the_gpu_catch_up(void)
{
    if (standin()) {
        standin()->run_pending();
    } else if (gpu_kernels_stalled() > 0) {
        /* There is no telling which kernels are behind the stall. */
        usleep(DELAY_NANOSECONDS / 1000);
    } else if (testing_opencl()) {
        opencl_jobs_finish(); /* polling would not start a job that nobody has flushed */
    } else {
        while (gpu_kernels_unfinished() > 0) {
            usleep(POLL_MICROSECONDS);
        }
    }
}

size_t pending_work(void)
{
    return standin() ? standin()->pending() : gpu_kernels_unfinished();
}

void require_nothing_pending(void)
{
    const size_t pending = pending_work();
    REQUIRE(pending == 0, "%zu operations are pending", pending);
}

void require_driver_holds_nothing(void)
{
    REQUIRE(!testing_opencl() || opencl_bytes_in_use() == 0, "OpenCL still holds device memory");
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
