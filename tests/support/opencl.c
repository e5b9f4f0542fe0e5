/* Starts OpenCL, and runs the tests' jobs on it as real kernels. */
#include "tests/support/opencl.h"

#include "common/compiler.h"
#include "plugins/backend/opencl/program.h"
#include "tests/support/process.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <gpubuf/inspect.h>

#include <stdlib.h>
#include <string.h>

#define MUST(name, ...)                                                                            \
    do {                                                                                           \
        const cl_int answer = cl->name(__VA_ARGS__);                                               \
        REQUIRE(answer == CL_SUCCESS, "cl" #name " gave %d", answer);                              \
    } while (0)

enum {
    MOST_JOBS = 16384,
    /* OpenCL C has no clock. A turn of the kernel's loop takes about this long on a CPU. */
    NANOSECONDS_A_TURN = 2,
};

/* One work-item does it all, so that the bytes change only after the wait. */
static const char source[] =
    "__kernel void run_job(__global uchar *to, __global const uchar *from, ulong turns,\n"
    "                      ulong to_pitch, ulong from_pitch, ulong value, ulong bytes, ulong "
    "rows)\n"
    "{\n"
    "    for (volatile ulong turn = 0; turn < turns; turn++) {}\n"
    "    for (ulong row = 0; row < rows; row++)\n"
    "        for (ulong i = 0; i < bytes; i++)\n"
    "            to[row * to_pitch + i] = from ? from[row * from_pitch + i] : value >> i % 4 * 8;\n"
    "}\n";

typedef struct {
    cl_event finished;
    cl_event release; /* of a stall that still holds its stream, else NULL */
    gpubuf_stream stream;
} tracked_job;

static const opencl_driver *cl;
/* Never closed. It keeps the cl_context, and so the compiled kernel, from one runtime to the next.
 */
static gpubuf_runtime *own_runtime;
static gpubuf_context *own_host, *own_device;
static bool kernels_reach_the_host;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* the rest, and the kernel's arguments */
static cl_kernel run_job;
static tracked_job jobs[MOST_JOBS];
static size_t job_count;

static gpubuf_place_info describe_device(void)
{
    const gpubuf_runtime_info *info = NULL;
    gpubuf_place_info device = {.size = sizeof device};
    REQUIRE_OK(gpubuf_describe(own_runtime, &info));
    REQUIRE_OK(GPUBUF_STRATEGY_CALL(info->services->strategy, describe_place, 0, &device));
    return device;
}

/* NULL, or why not. */
static const char *try_to_start(opencl_variant variant)
{
    if (variant == OPENCL_DISCRETE) {
        setenv("OPENCL_LAYERS", test_plugin("discrete-layer.so"), 1);
    }
    const gpubuf_status status =
        gpubuf_open("/dev/null", SETTINGS("strategy=opencl", "fallback=none"), &own_runtime);
    if (status == GPUBUF_ERROR_NO_DEVICE) {
        return gpubuf_last_error();
    }
    REQUIRE_OK(status);
    if (variant == OPENCL_DISCRETE && !strstr(describe_device().name, "Discrete")) {
        return "libOpenCL.so.1 does not load layers";
    }
    cl = opencl_load();
    own_host = new_context(own_runtime, GPUBUF_HOST);
    own_device = new_context(own_runtime, 0);
    cl_device_svm_capabilities svm = 0;
    MUST(GetDeviceInfo, opencl_device_of(gpubuf_context_stream(own_device)),
         CL_DEVICE_SVM_CAPABILITIES, sizeof svm, &svm, NULL);
    kernels_reach_the_host = svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER;
    return NULL;
}

bool opencl_start(opencl_variant variant)
{
    const char *const problem = cl ? NULL : try_to_start(variant);
    REQUIRE(!problem || !number_from_environment("REQUIRE_OPENCL", 0), "REQUIRE_OPENCL: %s",
            problem);
    return !problem;
}

bool testing_opencl(void)
{
    return cl != NULL;
}

static void compile_once(gpubuf_stream stream)
{
    if (!run_job) {
        cl_program program = NULL;
        const char *const problem = opencl_compile(stream, source, &program);
        REQUIRE(!problem, "%s", problem);
        run_job = cl->CreateKernel(program, "run_job", NULL);
        REQUIRE(run_job, "clCreateKernel failed");
        MUST(ReleaseProgram, program);
    }
}

static void queue_kernel(gpubuf_stream stream, kernel_job job, cl_event *finished)
{
    compile_once(stream);
    const cl_ulong numbers[] = {job.wait_nanoseconds / NANOSECONDS_A_TURN,
                                job.to_pitch,
                                job.from_pitch,
                                job.value,
                                job.row_units * job.unit_bytes,
                                job.rows};
    MUST(SetKernelArgSVMPointer, run_job, 0, (void *)(uintptr_t)job.to);
    MUST(SetKernelArgSVMPointer, run_job, 1, (void *)(uintptr_t)job.from);
    for (cl_uint i = 0; i < COUNT_OF(numbers); i++) {
        MUST(SetKernelArg, run_job, 2 + i, sizeof numbers[i], &numbers[i]);
    }
    const size_t one = 1;
    MUST(EnqueueNDRangeKernel, opencl_queue_of(stream), run_job, 1, NULL, &one, &one, 0, NULL,
         finished);
}

/* For a device whose kernels cannot use host memory, which either side may be. */
static void queue_wait_then_copies(gpubuf_stream stream, kernel_job job, cl_event *finished)
{
    queue_kernel(stream, (kernel_job){.wait_nanoseconds = job.wait_nanoseconds}, NULL);
    for (size_t row = 0; row < job.rows; row++) {
        MUST(EnqueueSVMMemcpy, opencl_queue_of(stream), CL_FALSE,
             (void *)(uintptr_t)(job.to + row * job.to_pitch),
             (void *)(uintptr_t)(job.from + row * job.from_pitch), job.row_units * job.unit_bytes,
             0, NULL, NULL);
    }
    MUST(EnqueueMarkerWithWaitList, opencl_queue_of(stream), 0, NULL, finished);
}

static void forget_finished_jobs(void)
{
    size_t kept = 0;
    for (size_t i = 0; i < job_count; i++) {
        cl_int state = CL_QUEUED;
        MUST(GetEventInfo, jobs[i].finished, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
             &state, NULL);
        if (state > CL_COMPLETE) {
            jobs[kept++] = jobs[i];
        } else {
            MUST(WaitForEvents, 1, &jobs[i].finished);
            MUST(ReleaseEvent, jobs[i].finished);
        }
    }
    job_count = kept;
}

/* It does not flush: that is gpubuf's duty, whenever it waits for the job. */
void opencl_job_launch(gpubuf_stream stream, kernel_job job)
{
    pthread_mutex_lock(&lock);
    if (job_count == MOST_JOBS) {
        forget_finished_jobs();
        REQUIRE(job_count < MOST_JOBS, "%d jobs are unfinished", MOST_JOBS);
    }
    tracked_job *const added = &jobs[job_count++];
    *added = (tracked_job){.stream = stream};
    if (job.wait_nanoseconds == STALL_NANOSECONDS) {
        /* Not a kernel that spins, which would keep one of PoCL's few threads from other queues. */
        added->release = cl->CreateUserEvent(opencl_context_of(stream), NULL);
        MUST(EnqueueBarrierWithWaitList, opencl_queue_of(stream), 1, &added->release,
             &added->finished);
    } else if (job.from && !kernels_reach_the_host) {
        queue_wait_then_copies(stream, job, &added->finished);
    } else {
        queue_kernel(stream, job, &added->finished);
    }
    pthread_mutex_unlock(&lock);
}

void opencl_job_release(gpubuf_stream stream)
{
    pthread_mutex_lock(&lock);
    for (tracked_job *job = jobs; job != jobs + job_count; job++) {
        if (job->release && job->stream == stream) {
            MUST(SetUserEventStatus, job->release, CL_COMPLETE);
            MUST(ReleaseEvent, job->release);
            job->release = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
}

size_t opencl_jobs_unfinished(void)
{
    pthread_mutex_lock(&lock);
    forget_finished_jobs();
    const size_t count = job_count;
    pthread_mutex_unlock(&lock);
    return count;
}

size_t opencl_jobs_stalled(void)
{
    size_t count = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < job_count; i++) {
        count += jobs[i].release != NULL;
    }
    pthread_mutex_unlock(&lock);
    return count;
}

void opencl_jobs_finish(void)
{
    REQUIRE(opencl_jobs_stalled() == 0, "a stream is stalled");
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < job_count; i++) {
        MUST(WaitForEvents, 1, &jobs[i].finished);
    }
    forget_finished_jobs();
    pthread_mutex_unlock(&lock);
}

gpubuf_stream opencl_new_queue(void)
{
    gpubuf_stream sibling = gpubuf_context_stream(own_device);
    cl_command_queue queue = cl->CreateCommandQueueWithProperties(
        opencl_context_of(sibling), opencl_device_of(sibling), NULL, NULL);
    REQUIRE(queue, "clCreateCommandQueueWithProperties failed");
    return (gpubuf_stream)queue;
}

void opencl_release_queue(gpubuf_stream stream)
{
    MUST(ReleaseCommandQueue, opencl_queue_of(stream));
}

void opencl_fetch(gpubuf_stream stream, void *to, const void *from, size_t bytes)
{
    MUST(EnqueueSVMMemcpy, opencl_queue_of(stream), CL_TRUE, to, from, bytes, 0, NULL, NULL);
}

void *opencl_allocate_host(size_t bytes)
{
    void *memory = NULL;
    REQUIRE_OK(gpubuf_malloc(own_host, bytes, &memory));
    return memory;
}

void opencl_free_host(void *memory)
{
    REQUIRE_OK(gpubuf_free(own_host, memory));
}

size_t opencl_bytes_in_use(void)
{
    const gpubuf_place_info device = describe_device();
    return device.total_bytes - device.free_bytes;
}
