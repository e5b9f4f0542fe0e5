/* OpenCL as tests use it. Once a test has started it, driver.h and kernels.h work on OpenCL in
   place of CUDA, and standin() is NULL. Needs no OpenCL header; all but the first abort on failure.
 */
#ifndef TESTS_SUPPORT_OPENCL_H
#define TESTS_SUPPORT_OPENCL_H

#include "tests/support/gpu_kernel.h"

typedef enum {
    OPENCL_NONE,
    OPENCL_PLAIN,    /* the machine's driver as it is */
    OPENCL_DISCRETE, /* the same, as strict as a discrete GPU: see plugins/discrete_layer.c */
} opencl_variant;

/* Starts OpenCL for the rest of the process. False if it is missing, which with REQUIRE_OPENCL=1
   in the environment aborts instead, so that CI cannot pass by skipping. */
bool opencl_start(opencl_variant variant);
bool testing_opencl(void);

/* These stand for the functions of gpu_kernel.h. A stall never times out. */
void opencl_job_launch(gpubuf_stream stream, kernel_job job);
void opencl_job_release(gpubuf_stream stream);
size_t opencl_jobs_unfinished(void);
size_t opencl_jobs_stalled(void);
/* Blocks until every job has finished, and what it wrote to the host may be read. */
void opencl_jobs_finish(void);

gpubuf_stream opencl_new_queue(void);
void opencl_release_queue(gpubuf_stream stream);

/* Copies to ordinary memory behind what the stream holds, and waits. */
void opencl_fetch(gpubuf_stream stream, void *to, const void *from, size_t bytes);

/* Host memory that jobs can use, from a runtime of the tests' own. */
void *opencl_allocate_host(size_t bytes);
void opencl_free_host(void *memory);

/* The device memory that the process's runtimes hold. */
size_t opencl_bytes_in_use(void);

#endif
