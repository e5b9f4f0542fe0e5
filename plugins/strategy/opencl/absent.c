/* The opencl strategy of a build without the OpenCL headers: it only says so. */
#include "plugins/strategy/opencl/head.h"

static gpubuf_status refuse_to_start(const gpubuf_services *services, void **self)
{
    (void)self;
    return services->fail(GPUBUF_ERROR_NO_DEVICE,
                          "gpubuf was built without OpenCL; rebuild it with --with-opencl");
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static const gpubuf_strategy table = {.plugin = {OPENCL_HEAD, .init = refuse_to_start}};
    return &table;
}
