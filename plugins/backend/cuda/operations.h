/* The operations that both CUDA strategies share. Their `self` starts with a cuda_instance. */
#ifndef PLUGINS_BACKEND_CUDA_OPERATIONS_H
#define PLUGINS_BACKEND_CUDA_OPERATIONS_H

#include <gpubuf/strategy.h>

gpubuf_status cuda_make_current(void *self, int device);
gpubuf_status cuda_stream_create(void *self, int device, gpubuf_stream *out);
void cuda_stream_destroy(void *self, gpubuf_queue queue);
gpubuf_status cuda_stream_identify(void *self, gpubuf_queue queue, uint64_t *out);
gpubuf_status cuda_stream_wait(void *self, gpubuf_queue queue, gpubuf_event event);
gpubuf_status cuda_stream_synchronize(void *self, gpubuf_queue queue);
gpubuf_status cuda_stream_call(void *self, gpubuf_queue queue, void (*function)(void *user),
                               void *user);
gpubuf_status cuda_query_default_streams(void *self, gpubuf_queue queue, bool *idle);
gpubuf_status cuda_event_create(void *self, int device, gpubuf_event *out);
void cuda_event_destroy(void *self, int device, gpubuf_event event);
gpubuf_status cuda_event_record(void *self, gpubuf_queue queue, gpubuf_event event);
gpubuf_status cuda_event_query(void *self, int device, gpubuf_event event, bool *done);
gpubuf_status cuda_event_synchronize(void *self, int device, gpubuf_event event);

gpubuf_status cuda_set_data(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                            uint32_t flags);
gpubuf_status cuda_copy_to_host(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                                size_t count, uint32_t flags);
gpubuf_status cuda_copy_device(void *self, gpubuf_queue queue, int from_device,
                               const gpubuf_move *moves, size_t count);
gpubuf_status cuda_fill(void *self, gpubuf_queue queue, const gpubuf_move *moves, size_t count,
                        const void *pattern, size_t pattern_bytes);

gpubuf_status cuda_start_page_locking(void *self);
void cuda_trim(void *self, int place);
void cuda_stats(void *self, int place, gpubuf_stat_visitor *visit, void *user);

#define CUDA_SHARED_OPERATIONS                                                                     \
    .set_data = cuda_set_data, .copy_to_host = cuda_copy_to_host, .copy_device = cuda_copy_device, \
    .fill = cuda_fill, .make_current = cuda_make_current, .stream_create = cuda_stream_create,     \
    .stream_destroy = cuda_stream_destroy, .stream_identify = cuda_stream_identify,                \
    .stream_wait = cuda_stream_wait, .stream_synchronize = cuda_stream_synchronize,                \
    .event_create = cuda_event_create, .event_destroy = cuda_event_destroy,                        \
    .event_record = cuda_event_record, .event_query = cuda_event_query,                            \
    .event_synchronize = cuda_event_synchronize, .stream_call = cuda_stream_call,                  \
    .query_default_streams = cuda_query_default_streams

#endif
