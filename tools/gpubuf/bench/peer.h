/* What a library given to `gpubuf bench --peer` exports. The man page describes each function. */
#ifndef TOOLS_GPUBUF_BENCH_PEER_H
#define TOOLS_GPUBUF_BENCH_PEER_H

#include <gpubuf/types.h>

GPUBUF_API const char *gpubuf_peer_name(void);
GPUBUF_API void gpubuf_peer_begin(int device, size_t limit);
GPUBUF_API void *gpubuf_peer_alloc(size_t bytes, gpubuf_stream stream);
GPUBUF_API void gpubuf_peer_free(void *pointer, gpubuf_stream stream);
GPUBUF_API void gpubuf_peer_free_sized(void *pointer, size_t bytes, gpubuf_stream stream);
GPUBUF_API size_t gpubuf_peer_end(void);

#endif
