/* Loads and launches the test kernel on the stand-in, and runs its work in the background. */
#include "tests/support/rehearsal.h"

#include "tests/support/gpu_kernel.h"
#include "tests/support/process.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum {
    WAIT_VALUE_EQUAL = 1,
    NOT_FOUND = 500,
    RUN_EVERY_MILLISECONDS = 2, /* long enough for a missing wait to show */
};

static const standin_controls *hidden;
static char job_function, trap_function; /* their addresses are the handles */

static void *run_in_background(void *unused)
{
    for (;;) {
        poll(NULL, 0, RUN_EVERY_MILLISECONDS); /* in usleep() it would count as awake: actor.c */
        hidden->run_pending();
    }
    return unused;
}

static void start_background_thread(void)
{
    pthread_detach(start_thread(run_in_background, NULL));
}

static int load_module(void **out, const void *code)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_background_thread);
    *out = (void *)(uintptr_t)code;
    return 0;
}

static int get_function(void **out, void *module, const char *name)
{
    *out = strcmp(name, "run_job") == 0 ? &job_function : &trap_function;
    return strstr(module, name) ? 0 : NOT_FOUND;
}

static void run_job(void *const *data, void *argument)
{
    const kernel_job *job = argument;
    const size_t row_bytes = job->row_units * job->unit_bytes;
    for (size_t row = 0; row < job->rows; row++) {
        char *to = (char *)data[0] + row * job->to_pitch;
        if (job->from) {
            memcpy(to, (const char *)data[1] + row * job->from_pitch, row_bytes);
        }
        for (size_t at = 0; !job->from && at < row_bytes; at += job->unit_bytes) {
            memcpy(to + at, &job->value, job->unit_bytes);
        }
    }
    ((kernel_status *)(uintptr_t)job->status)->unfinished = 0;
}

static int launch_job(gpubuf_stream stream, const kernel_job *job)
{
    if (job->wait_nanoseconds == STALL_NANOSECONDS) {
        const int result = DRIVER_CALL(
            cuStreamWaitValue32, (gpubuf_stream, unsigned long long, uint32_t, unsigned), stream,
            job->status + offsetof(kernel_status, released), 1, WAIT_VALUE_EQUAL);
        if (result != 0) {
            return result;
        }
    }
    const size_t bytes = job->row_units * job->unit_bytes;
    const standin_range ranges[] = {
        {(void *)(uintptr_t)job->to, bytes, STANDIN_WRITE, job->rows, job->to_pitch},
        {(void *)(uintptr_t)job->from, bytes, STANDIN_READ, job->rows, job->from_pitch},
    };
    const size_t count = job->from ? 2 : job->to != 0;
    return hidden->launch(stream, run_job, job, sizeof *job, ranges, count);
}

static int launch_kernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                         unsigned block_x, unsigned block_y, unsigned block_z,
                         unsigned shared_bytes, gpubuf_stream stream, void **parameters,
                         void **extra)
{
    (void)grid_x, (void)grid_y, (void)grid_z, (void)block_x, (void)block_y, (void)block_z;
    (void)shared_bytes, (void)extra;
    if (function == &trap_function) {
        return hidden->fault(stream);
    }
    kernel_job job;
    for (size_t i = 0; i < sizeof job / sizeof(uint64_t); i++) {
        memcpy((char *)&job + i * sizeof(uint64_t), parameters[i], sizeof(uint64_t));
    }
    return launch_job(stream, &job);
}

bool rehearsal_begin(const standin_controls *controls)
{
    const char *gpu = getenv("GPU");
    hidden = gpu && strcmp(gpu, "rehearsal") == 0 ? controls : NULL;
    return hidden != NULL;
}

driver_entry *rehearsal_function(const char *name)
{
    if (!hidden) {
        return NULL;
    }
    if (strcmp(name, "cuModuleLoadData") == 0) {
        return (driver_entry *)load_module;
    }
    if (strcmp(name, "cuModuleGetFunction") == 0) {
        return (driver_entry *)get_function;
    }
    return strcmp(name, "cuLaunchKernel") == 0 ? (driver_entry *)launch_kernel : NULL;
}
