/*
 * What every example needs: a runtime with its contexts, and giving up with a reason.
 *
 * A session is a runtime with two contexts. The example reads and writes buffers itself through
 * `host`, and runs kernels through `worker`. With no device to use, the worker is the CPU as well.
 */
#ifndef EXAMPLES_COMMON_EXAMPLE_H
#define EXAMPLES_COMMON_EXAMPLE_H

#include <gpubuf/gpubuf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What runs the kernels. */
typedef enum {
    PROCESSOR_CPU,
    PROCESSOR_CUDA,
    PROCESSOR_OPENCL,
} processor;

/* The devices that an example has kernels for. On any other, the CPU does its work. */
typedef enum {
    KERNELS_FOR_CUDA,
    KERNELS_FOR_CUDA_AND_OPENCL,
} kernel_choice;

typedef struct {
    gpubuf_runtime *runtime;
    gpubuf_context *host;   /* For the CPU's own access. */
    gpubuf_context *worker; /* For kernels: on the device, or on the CPU if there is none to use. */
    processor processor;
} session;

/* Opens the runtime that the command line describes. `setting`, unless NULL, overrides a key. */
session session_open(kernel_choice kernels, const char *setting);
void session_close(const session *s);
uint64_t session_stat(const session *s, const char *name);

/* "CPU", "GPU" or "OpenCL device". */
const char *session_processor_name(const session *s);

/* Prints one line after the program's name, and exits with status 1. */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/* The same for a bad command line, with status 2. */
__attribute__((noreturn, format(printf, 1, 2))) void die_of_misuse(const char *format, ...);

/* Dies with gpubuf's own explanation unless the call succeeded. */
void must(gpubuf_status status);

/* Wall-clock time. */
double seconds(void);

/* calloc(), or dies. */
__attribute__((malloc, returns_nonnull)) void *allocate(size_t count, size_t size);

gpubuf_buffer *new_buffer(const session *s, const char *label, size_t length, size_t element_size);

#ifdef __cplusplus
}
#endif

#endif
