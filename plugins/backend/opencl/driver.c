/* Loads libOpenCL.so.1, and names its errors. */
#include "plugins/backend/opencl/driver.h"

#include "common/compiler.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static opencl_driver driver;
static char problem[512]; /* Empty if `driver` is complete. */

#define SYMBOL_ROW(name) {"cl" #name, offsetof(opencl_driver, name)},

static void load(void)
{
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {OPENCL_FUNCTIONS(SYMBOL_ROW)};

    void *const library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        (void)snprintf(problem, sizeof problem,
                       "OpenCL is not installed (Debian: pocl-opencl-icd, or the GPU's driver): %s",
                       dlerror());
        return;
    }
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        const void *const function = dlsym(library, symbols[i].name);
        if (!function) {
            (void)snprintf(problem, sizeof problem,
                           "libOpenCL.so.1 has no %s: OpenCL 2.0 or later is needed",
                           symbols[i].name);
            return;
        }
        memcpy((char *)&driver + symbols[i].offset, (const void *)&function, sizeof function);
    }
}

const opencl_driver *opencl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return problem[0] ? NULL : &driver;
}

const char *opencl_load_problem(void)
{
    return problem;
}

#define NAME_CASE(error)                                                                           \
    case error:                                                                                    \
        return #error

/* OpenCL has no call for this. These are the errors that the bound functions may give. */
const char *opencl_error_name(cl_int error)
{
    switch (error) {
        NAME_CASE(CL_DEVICE_NOT_AVAILABLE);
        NAME_CASE(CL_COMPILER_NOT_AVAILABLE);
        NAME_CASE(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        NAME_CASE(CL_OUT_OF_RESOURCES);
        NAME_CASE(CL_OUT_OF_HOST_MEMORY);
        NAME_CASE(CL_MEM_COPY_OVERLAP);
        NAME_CASE(CL_BUILD_PROGRAM_FAILURE);
        NAME_CASE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        NAME_CASE(CL_INVALID_VALUE);
        NAME_CASE(CL_INVALID_DEVICE);
        NAME_CASE(CL_INVALID_CONTEXT);
        NAME_CASE(CL_INVALID_COMMAND_QUEUE);
        NAME_CASE(CL_INVALID_KERNEL_NAME);
        NAME_CASE(CL_INVALID_ARG_VALUE);
        NAME_CASE(CL_INVALID_KERNEL_ARGS);
        NAME_CASE(CL_INVALID_WORK_GROUP_SIZE);
        NAME_CASE(CL_INVALID_EVENT_WAIT_LIST);
        NAME_CASE(CL_INVALID_EVENT);
        NAME_CASE(CL_INVALID_OPERATION);
    default:
        return "an OpenCL error";
    }
}
