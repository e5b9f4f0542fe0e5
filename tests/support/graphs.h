/* Capturing and launching CUDA graphs on streams. gpubuf is told nothing. All abort on failure. */
#ifndef TESTS_SUPPORT_GRAPHS_H
#define TESTS_SUPPORT_GRAPHS_H

#include "tests/support/driver.h"
#include "tests/support/require.h"

typedef struct CUgraphExec_st *executable_graph;

#define REQUIRE_DRIVER(name, ...)                                                                  \
    do {                                                                                           \
        const int result = DRIVER_CALL(name, __VA_ARGS__);                                         \
        REQUIRE(result == 0, #name " gave CUDA error %d", result);                                 \
    } while (0)

/* In global mode, which forbids the most, to every thread. */
static inline void graph_begin(gpubuf_stream stream)
{
    REQUIRE_DRIVER(cuStreamBeginCapture, (gpubuf_stream, int), stream, 0);
}

/* Makes `waiter` wait for what `awaited` has now. In a capture this forks, and joins. */
static inline void stream_follow(gpubuf_stream waiter, gpubuf_stream awaited)
{
    gpubuf_event event = NULL;
    REQUIRE_DRIVER(cuEventCreate, (gpubuf_event *, unsigned), &event, 2);
    REQUIRE_DRIVER(cuEventRecord, (gpubuf_event, gpubuf_stream), event, awaited);
    REQUIRE_DRIVER(cuStreamWaitEvent, (gpubuf_stream, gpubuf_event, unsigned), waiter, event, 0);
    REQUIRE_DRIVER(cuEventDestroy, (gpubuf_event), event);
}

/* Requires the capture to have survived. */
static inline executable_graph graph_end(gpubuf_stream stream)
{
    void *graph = NULL;
    executable_graph made = NULL;
    REQUIRE_DRIVER(cuStreamEndCapture, (gpubuf_stream, void **), stream, &graph);
    REQUIRE_DRIVER(cuGraphInstantiateWithFlags, (executable_graph *, void *, unsigned long long),
                   &made, graph, 0);
    REQUIRE_DRIVER(cuGraphDestroy, (void *), graph);
    return made;
}

static inline void graph_launch(executable_graph graph, gpubuf_stream stream)
{
    REQUIRE_DRIVER(cuGraphLaunch, (executable_graph, gpubuf_stream), graph, stream);
}

static inline void graph_destroy(executable_graph graph)
{
    REQUIRE_DRIVER(cuGraphExecDestroy, (executable_graph), graph);
}

#endif
