/* The opencl strategy's table: starting, stopping and describing it. */
#include "plugins/strategy/opencl/opencl.h"

#include "plugins/strategy/opencl/head.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static gpubuf_status start(opencl_instance *opencl)
{
    TRY(opencl_refuse_fork(opencl));
    opencl->cl = opencl_load();
    if (!opencl->cl) {
        return opencl->services->fail(GPUBUF_ERROR_NO_DEVICE, "%s", opencl_load_problem());
    }
    TRY(opencl_watch_for_forks(opencl));
    cl_device_id id = NULL;
    TRY(opencl_choose_device(opencl, &id));
    return opencl_device_open(opencl, id);
}

static gpubuf_status opencl_init(const gpubuf_services *services, void **self)
{
    opencl_instance *const opencl = malloc(sizeof *opencl);
    if (!opencl) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "out of host memory for the opencl strategy");
    }
    *opencl = (opencl_instance){.services = services,
                                .queues_lock = MUTEX_INITIALIZER(OPENCL_RANK_QUEUES)};
    const gpubuf_status status = start(opencl);
    if (status != GPUBUF_OK) {
        free(opencl);
        return status;
    }
    *self = opencl;
    return GPUBUF_OK;
}

static void opencl_fini(void *self)
{
    if (!opencl_is_forked()) {
        opencl_forget_all_queues(self);
        opencl_device_close(self);
    }
    free(self);
}

static void opencl_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user)
{
    const opencl_instance *const opencl = self;
    if (place != GPUBUF_HOST) {
        visit(user, "opencl_version", opencl->device->version);
        visit(user, "opencl_commands", atomic_load(&opencl->commands));
    }
}

static void opencl_trim(void *self, int place)
{
    if (place != GPUBUF_HOST && !opencl_is_forked()) {
        opencl_forget_abandoned_queues(self);
    }
}

/* `driver_version` is CUDA's, and stays zero. */
static gpubuf_status opencl_describe(void *self, gpubuf_strategy_info *info)
{
    (void)self;
    info->kind = GPUBUF_MEMORY_MIRRORED;
    info->device_count = 1;
    return GPUBUF_OK;
}

static gpubuf_status opencl_describe_place(void *self, int place, gpubuf_place_info *info)
{
    const opencl_device *const device = ((const opencl_instance *)self)->device;
    (void)snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1,
                   place == GPUBUF_HOST ? "host" : device->name);
    if (place == GPUBUF_HOST) {
        const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
        info->total_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * page_bytes;
        info->free_bytes = (size_t)sysconf(_SC_AVPHYS_PAGES) * page_bytes;
    } else {
        info->total_bytes = device->total_bytes;
        info->free_bytes = device->total_bytes - atomic_load(&device->allocated);
    }
    return GPUBUF_OK;
}

/* OpenCL has no current device: each call names its queue. */
static gpubuf_status opencl_make_current(void *self, int device)
{
    (void)device;
    return opencl_refuse_fork(self);
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {
        .plugin = {OPENCL_HEAD, .init = opencl_init, .fini = opencl_fini, .stats = opencl_stats},
        .alloc = opencl_alloc,
        .free = opencl_free,
        .trim = opencl_trim,
        .describe = opencl_describe,
        .describe_place = opencl_describe_place,
        .set_data = opencl_transfer,
        .copy_to_host = opencl_transfer,
        .copy_device = opencl_copy_device,
        .fill = opencl_fill,
        .make_current = opencl_make_current,
        .stream_create = opencl_stream_create,
        .stream_destroy = opencl_stream_destroy,
        .stream_identify = opencl_stream_identify,
        .stream_wait = opencl_stream_wait,
        .stream_synchronize = opencl_stream_synchronize,
        .event_create = opencl_event_create,
        .event_destroy = opencl_event_destroy,
        .event_record = opencl_event_record,
        .event_query = opencl_event_query,
        .event_synchronize = opencl_event_synchronize,
    };
    return &table;
}
