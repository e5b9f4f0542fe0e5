/* What stands for a CUDA strategy in a build without CUDA, so that configurations still work. */
#ifndef PLUGINS_BACKEND_CUDA_ABSENT_H
#define PLUGINS_BACKEND_CUDA_ABSENT_H

#include <gpubuf/plugin.h>

static inline gpubuf_status cuda_absent_init(const gpubuf_services *services, void **self)
{
    (void)self;
    return services->fail(GPUBUF_ERROR_NO_DEVICE,
                          "gpubuf was built without CUDA; rebuild it with --with-cuda");
}

#endif
