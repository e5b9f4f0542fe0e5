/* The operations of gpubuf_flow on a buffer as a whole. */
#ifndef PLUGINS_FLOW_ASYNC_BUFFER_H
#define PLUGINS_FLOW_ASYNC_BUFFER_H

#include <gpubuf/flow.h>

gpubuf_status async_attach_buffer(void *self, gpubuf_storage *storage);
bool async_abandon_buffer(void *self, gpubuf_storage *storage);
void async_detach_buffer(void *self, gpubuf_storage *storage);
gpubuf_status async_wait_till_finished(void *self, gpubuf_storage *storage,
                                       const gpubuf_region *region);
gpubuf_status async_wait_till_released(void *self, gpubuf_storage *storage,
                                       const gpubuf_region *region);
void *async_peek_host(void *self, gpubuf_storage *storage);
gpubuf_status async_replace_host(void *self, gpubuf_storage *storage,
                                 const gpubuf_wrapped *wrapped);

#endif
