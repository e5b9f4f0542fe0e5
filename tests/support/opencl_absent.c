/* opencl.h in a build without the OpenCL headers: it never starts, so the rest is never called. */
#include "tests/support/opencl.h"
#include "tests/support/process.h"
#include "tests/support/require.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define NEVER_CALLED(declaration)                                                                  \
    declaration                                                                                    \
    {                                                                                              \
        fail_at(__FILE__, __LINE__, "built without OpenCL");                                       \
    }

bool opencl_start(opencl_variant variant)
{
    REQUIRE(!number_from_environment("REQUIRE_OPENCL", 0), "REQUIRE_OPENCL: built without OpenCL");
    return false;
}

bool testing_opencl(void)
{
    return false;
}

/* clang-format off */
NEVER_CALLED(void opencl_job_launch(gpubuf_stream stream, kernel_job job))
NEVER_CALLED(void opencl_job_release(gpubuf_stream stream))
NEVER_CALLED(size_t opencl_jobs_unfinished(void))
NEVER_CALLED(size_t opencl_jobs_stalled(void))
NEVER_CALLED(void opencl_jobs_finish(void))
NEVER_CALLED(gpubuf_stream opencl_new_queue(void))
NEVER_CALLED(void opencl_release_queue(gpubuf_stream stream))
NEVER_CALLED(void opencl_fetch(gpubuf_stream stream, void *to, const void *from, size_t bytes))
NEVER_CALLED(void *opencl_allocate_host(size_t bytes))
NEVER_CALLED(void opencl_free_host(void *memory))
NEVER_CALLED(size_t opencl_bytes_in_use(void))
/* clang-format on */
