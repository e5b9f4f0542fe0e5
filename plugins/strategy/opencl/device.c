/*
 * The devices in use, and what makes a call to their driver fail.
 *
 * Runtimes on one device share its cl_context, as they share CUDA's primary context. So a kernel,
 * a queue or a pointer that works with one of them works with all.
 */
#include "plugins/strategy/opencl/opencl.h"

#include <stdlib.h>
#include <string.h>

static mutex devices_lock = MUTEX_INITIALIZER(OPENCL_RANK_DEVICES);
static opencl_device *devices;

static atomic_bool forked;

static void note_fork_in_child(void)
{
    atomic_store(&forked, true);
}

gpubuf_status opencl_watch_for_forks(const opencl_instance *opencl)
{
    static atomic_bool watching; /* Two threads may both add the handler, which is harmless. */
    if (!atomic_load(&watching) && pthread_atfork(NULL, NULL, note_fork_in_child) != 0) {
        return opencl->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a fork handler");
    }
    atomic_store(&watching, true);
    return GPUBUF_OK;
}

bool opencl_is_forked(void)
{
    return UNLIKELY(atomic_load_explicit(&forked, memory_order_relaxed));
}

gpubuf_status opencl_refuse_fork(const opencl_instance *opencl)
{
    if (opencl_is_forked()) {
        return opencl->services->fail(GPUBUF_ERROR_FORKED,
                                      "OpenCL belongs to the parent of this forked process; fork "
                                      "before gpubuf_open, or exec");
    }
    return GPUBUF_OK;
}

static gpubuf_status status_of(cl_int error)
{
    switch (error) {
    case CL_DEVICE_NOT_AVAILABLE:
        return GPUBUF_ERROR_NO_DEVICE;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
        return GPUBUF_ERROR_OUT_OF_MEMORY;
    case CL_OUT_OF_HOST_MEMORY:
        return GPUBUF_ERROR_SYSTEM;
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
        return GPUBUF_ERROR_DEVICE_FAULT;
    default:
        return GPUBUF_ERROR_DRIVER;
    }
}

gpubuf_status opencl_check(const opencl_instance *opencl, const char *call, cl_int result)
{
    if (LIKELY(result == CL_SUCCESS)) {
        return GPUBUF_OK;
    }
    const gpubuf_status status = status_of(result);
    return opencl->services->fail(
        status, "%s failed with %s (%d)%s", call, opencl_error_name(result), result,
        status == GPUBUF_ERROR_DEVICE_FAULT ? ": a kernel or a copy ended abnormally" : "");
}

#define GET_DEVICE_INFO(opencl, id, what, out)                                                     \
    OPENCL_CALL(opencl, GetDeviceInfo, id, what, sizeof *(out), (void *)(out), NULL)

/* The text is "OpenCL MAJOR.MINOR ...". */
static unsigned version_in(const char *text)
{
    char *dot = NULL;
    const unsigned long major = strtoul(text + strcspn(text, " "), &dot, 10);
    return (unsigned)(100 * major + (*dot == '.' ? 10 * strtoul(dot + 1, NULL, 10) : 0));
}

static gpubuf_status read_properties(const opencl_instance *opencl, opencl_device *device)
{
    char version[OPENCL_TEXT_BYTES] = "";
    cl_ulong total_bytes = 0;
    cl_ulong largest_allocation = 0;
    cl_device_svm_capabilities svm = 0;
    TRY(GET_DEVICE_INFO(opencl, device->id, CL_DEVICE_NAME, &device->name));
    TRY(GET_DEVICE_INFO(opencl, device->id, CL_DEVICE_VERSION, &version));
    TRY(GET_DEVICE_INFO(opencl, device->id, CL_DEVICE_GLOBAL_MEM_SIZE, &total_bytes));
    TRY(GET_DEVICE_INFO(opencl, device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &largest_allocation));
    TRY(GET_DEVICE_INFO(opencl, device->id, CL_DEVICE_SVM_CAPABILITIES, &svm));
    device->version = version_in(version);
    device->total_bytes = total_bytes;
    device->largest_allocation = largest_allocation;
    device->has_fine_grained_memory = svm & CL_DEVICE_SVM_FINE_GRAIN_BUFFER;
    return GPUBUF_OK;
}

static gpubuf_status make_context(const opencl_instance *opencl, opencl_device *device)
{
    cl_platform_id platform = NULL;
    TRY(GET_DEVICE_INFO(opencl, device->id, CL_DEVICE_PLATFORM, &platform));
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int result = CL_SUCCESS;
    device->context = opencl->cl->CreateContext(properties, 1, &device->id, NULL, NULL, &result);
    return opencl_check(opencl, "clCreateContext", result);
}

static gpubuf_status find_or_add(const opencl_instance *opencl, cl_device_id id,
                                 opencl_device **out)
{
    assert_locked(&devices_lock);
    for (opencl_device *device = devices; device; device = device->next) {
        if (device->id == id) {
            *out = device;
            return GPUBUF_OK;
        }
    }
    opencl_device *const device = calloc(1, sizeof *device);
    if (!device) {
        return opencl->services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for a device");
    }
    device->id = id;
    gpubuf_status status = read_properties(opencl, device);
    if (status == GPUBUF_OK) {
        status = make_context(opencl, device);
    }
    if (status != GPUBUF_OK) {
        free(device);
        return status;
    }
    device->next = devices;
    *out = devices = device;
    return GPUBUF_OK;
}

gpubuf_status opencl_device_open(opencl_instance *opencl, cl_device_id id)
{
    mutex_take(&devices_lock);
    const gpubuf_status status = find_or_add(opencl, id, &opencl->device);
    if (opencl->device) {
        opencl->device->users++;
    }
    mutex_drop(&devices_lock);
    return status;
}

void opencl_device_close(opencl_instance *opencl)
{
    opencl_device *const device = opencl->device;
    mutex_take(&devices_lock);
    assert(device->users > 0);
    if (--device->users == 0) {
        opencl_device **link = &devices;
        while (*link != device) {
            link = &(*link)->next;
        }
        *link = device->next;
        (void)opencl->cl->ReleaseContext(device->context);
        free(device);
    }
    mutex_drop(&devices_lock);
}
