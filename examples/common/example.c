/* What every example needs: a runtime with its contexts, and giving up with a reason. */
#include "examples/common/example.h"

#include "examples/common/launch.h"
#include "examples/common/options.h"
#include "plugins/backend/opencl/detect.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    EXIT_USAGE = 2
};

__attribute__((noreturn, format(printf, 2, 0))) static void quit(int status, const char *format,
                                                                 va_list arguments)
{
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputs(status == EXIT_USAGE ? " (try --help)\n" : "\n", stderr);
    _Exit(status); /* Work may be in flight, so run no library's exit handler under it. */
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    quit(EXIT_FAILURE, format, arguments);
}

void die_of_misuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    quit(EXIT_USAGE, format, arguments);
}

void must(gpubuf_status status)
{
    if (status != GPUBUF_OK) {
        die("%s", gpubuf_last_error());
    }
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        die("no memory for %zu items of %zu bytes", count, size);
    }
    return memory;
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Sets `s->processor` to the runtime's device. NULL, or why kernels cannot be launched there. */
static const char *start_device(session *s, kernel_choice kernels)
{
    if (runtime_uses_opencl(s->runtime)) {
        s->processor = PROCESSOR_OPENCL;
        return kernels == KERNELS_FOR_CUDA ? "this needs CUDA, and the device is OpenCL's" : NULL;
    }
    s->processor = PROCESSOR_CUDA;
    return cuda_start(s->worker);
}

session session_open(kernel_choice kernels, const char *setting)
{
    session s = {.processor = PROCESSOR_CPU};
    const char *settings[MAX_SETTINGS + 2] = {NULL}; /* With room for ours, and the NULL. */
    memcpy((void *)settings, (const void *)chosen_runtime.settings, sizeof chosen_runtime.settings);
    settings[chosen_runtime.setting_count] = setting;
    must(gpubuf_open(chosen_runtime.config_path, settings, &s.runtime));
    must(gpubuf_context_host(s.runtime, &s.host));
    must(gpubuf_context_create(s.runtime, GPUBUF_DEFAULT_DEVICE, &s.worker));
    const char *obstacle = gpubuf_has_device(s.runtime) ? start_device(&s, kernels) : NULL;
    if (obstacle) {
        s.processor = PROCESSOR_CPU;
        fprintf(stderr, "%s: cannot launch kernels (%s), so the CPU does the work\n",
                program_invocation_short_name, obstacle);
        must(gpubuf_context_release(s.worker));
        must(gpubuf_context_host(s.runtime, &s.worker));
    }
    return s;
}

void session_close(const session *s)
{
    must(gpubuf_context_release(s->worker));
    must(gpubuf_context_release(s->host));
    must(gpubuf_close(s->runtime));
}

uint64_t session_stat(const session *s, const char *name)
{
    uint64_t value = 0;
    must(gpubuf_stat(s->runtime, name, &value));
    return value;
}

const char *session_processor_name(const session *s)
{
    static const char *const names[] = {
        [PROCESSOR_CPU] = "CPU", [PROCESSOR_CUDA] = "GPU", [PROCESSOR_OPENCL] = "OpenCL device"};
    return names[s->processor];
}

gpubuf_buffer *new_buffer(const session *s, const char *label, size_t length, size_t element_size)
{
    gpubuf_buffer *buffer = NULL;
    must(gpubuf_buffer_create(s->runtime, length, element_size, &buffer));
    must(gpubuf_buffer_set_label(buffer, label));
    return buffer;
}
