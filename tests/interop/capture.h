/* A CUDA graph capture of the program's own, which gpubuf is not told about. */
#ifndef TESTS_INTEROP_CAPTURE_H
#define TESTS_INTEROP_CAPTURE_H

#include "tests/support/driver.h"
#include "tests/support/require.h"

/* In global mode, which forbids the most, to every thread. */
static inline void begin_raw_capture(gpubuf_stream stream)
{
    REQUIRE(DRIVER_CALL(cuStreamBeginCapture, (gpubuf_stream, int), stream, 0) == 0,
            "cannot begin a capture");
}

/* Requires the capture to have survived. */
static inline void end_raw_capture(gpubuf_stream stream)
{
    void *graph = NULL;
    const int result = DRIVER_CALL(cuStreamEndCapture, (gpubuf_stream, void **), stream, &graph);
    REQUIRE(result == 0 && graph, "the capture was lost, with CUDA error %d", result);
    REQUIRE(DRIVER_CALL(cuGraphDestroy, (void *), graph) == 0, "cannot destroy the graph");
}

/* While one of these captures, any use of the legacy stream ends the capture. */
static inline gpubuf_stream new_blocking_stream(void)
{
    gpubuf_stream stream = NULL;
    REQUIRE(DRIVER_CALL(cuStreamCreate, (gpubuf_stream *, unsigned), &stream, 0) == 0,
            "cuStreamCreate failed");
    return stream;
}

#endif
