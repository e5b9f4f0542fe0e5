/* A library for --peer that only hands out addresses. With MOCK_PEER_OVERLAP, they overlap. */
#include "tools/gpubuf/bench/peer.h"

#include <stdlib.h>

static size_t used, most;
static bool overlap;

const char *gpubuf_peer_name(void)
{
    return "a mock";
}

void gpubuf_peer_begin(int device, size_t limit)
{
    (void)device;
    used = 0;
    most = limit ? limit : SIZE_MAX;
    overlap = getenv("MOCK_PEER_OVERLAP");
}

void *gpubuf_peer_alloc(size_t bytes, gpubuf_stream stream)
{
    (void)stream;
    const size_t start = used;
    used += (overlap ? 1 : bytes / GPUBUF_ALIGNMENT + 1) * GPUBUF_ALIGNMENT;
    return used <= most ? (void *)(GPUBUF_ALIGNMENT + start) : NULL;
}

void gpubuf_peer_free(void *pointer, gpubuf_stream stream)
{
    (void)pointer, (void)stream;
}

size_t gpubuf_peer_end(void)
{
    return used;
}
