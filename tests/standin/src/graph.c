/* Graphs. A launch replays the captured steps, each branch on a fifo of its own, so that races
   inside a graph are found like any other. */
#include "tests/standin/src/memory.h"
#include "tests/standin/src/stream.h"

struct executable {
    struct graph graph;
    struct fifo **fifos; /* by branch; the first is the launching stream's */
    struct mark last_launch;
};

size_t graph_append(struct graph *graph, struct step step)
{
    if (graph->count == graph->capacity) {
        graph->capacity = graph->capacity ? 2 * graph->capacity : 16;
        graph->steps =
            private_grow(graph->steps, graph->count * sizeof step, graph->capacity * sizeof step);
    }
    graph->steps[graph->count] = step;
    return graph->count++;
}

void graph_clear(struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++)
        if (graph->steps[i].op)
            op_destroy(graph->steps[i].op);
    user_objects_release(graph);
    private_free(graph->steps, graph->capacity * sizeof *graph->steps);
    *graph = (struct graph){0};
}

CUgraph graph_publish(struct graph *graph)
{
    struct graph *published = private_alloc(sizeof *published);
    *published = *graph;
    *graph = (struct graph){0};
    driver.live.graphs++;
    return handle_open(HANDLE_GRAPH, published);
}

CUresult cuGraphDestroy(CUgraph handle)
{
    ENTER(PLAIN);
    struct graph *graph = handle_use(HANDLE_GRAPH, handle);
    REQUIRE(graph, INVALID_VALUE);
    handle_close(HANDLE_GRAPH, handle);
    graph_clear(graph);
    private_free(graph, sizeof *graph);
    driver.live.graphs--;
    return CUDA_SUCCESS;
}

/* It only counts them. */
CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count)
{
    ENTER(PLAIN);
    const struct graph *graph = handle_use(HANDLE_GRAPH, handle);
    REQUIRE(graph && count, INVALID_VALUE);
    REQUIRE(!nodes, NOT_SUPPORTED);
    *count = 0;
    for (size_t i = 0; i < graph->count; i++)
        *count += graph->steps[i].kind == STEP_WORK;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph handle, unsigned long long flags)
{
    ENTER(NEEDS_CONTEXT | ALLOCATES);
    const struct graph *graph = handle_use(HANDLE_GRAPH, handle);
    const unsigned long long known = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                                     CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    REQUIRE(out && graph && !(flags & ~known), INVALID_VALUE);
    struct executable *executable = private_alloc_zeroed(sizeof *executable);
    executable->graph.branches = graph->branches;
    executable->fifos = private_alloc_zeroed(graph->branches * sizeof(struct fifo *));
    for (size_t i = 0; i < graph->count; i++) {
        struct step step = graph->steps[i];
        if (step.op)
            step.op = op_clone(step.op);
        graph_append(&executable->graph, step);
    }
    user_objects_copy(&executable->graph, graph);
    driver.live.graphs++;
    *out = handle_open(HANDLE_EXEC, executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle)
{
    ENTER(PLAIN);
    struct executable *executable = handle_use(HANDLE_EXEC, handle);
    REQUIRE(executable, INVALID_VALUE);
    handle_close(HANDLE_EXEC, handle);
    for (size_t branch = 1; branch < executable->graph.branches; branch++)
        if (executable->fifos[branch])
            executable->fifos[branch]->retired = true;
    private_free(executable->fifos, executable->graph.branches * sizeof(struct fifo *));
    graph_clear(&executable->graph);
    clock_clear(&executable->last_launch.clock);
    private_free(executable, sizeof *executable);
    driver.live.graphs--;
    return CUDA_SUCCESS;
}

static bool memory_is_still_there(const struct op *op, CUcontext context)
{
    for (size_t i = 0; i < op->range_count; i++) {
        if (op_is_pageable(op, i) || range_is_reachable(&op->ranges[i], context, REACH_BY_COPY))
            continue;
        violation("the captured %s uses %p, which has been freed", op->name, op->ranges[i].address);
        return false;
    }
    return true;
}

static void replay(const struct executable *executable)
{
    const struct graph *graph = &executable->graph;
    struct mark *marks = private_alloc_zeroed(graph->count * sizeof *marks);
    for (size_t i = 0; i < graph->count; i++) {
        const struct step *step = &graph->steps[i];
        struct fifo *fifo = executable->fifos[step->branch];
        if (step->kind == STEP_RECORD)
            mark_set(&marks[i], fifo->index, &fifo->clock);
        else if (step->kind == STEP_WAIT)
            fifo_wait(fifo, marks[step->awaited].fifo, &marks[step->awaited].clock);
        else if (memory_is_still_there(step->op, fifo->context))
            fifo_push(fifo, op_clone(step->op));
    }
    for (size_t i = 0; i < graph->count; i++)
        clock_clear(&marks[i].clock);
    private_free(marks, graph->count * sizeof *marks);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle)
{
    ENTER(PLAIN);
    struct stream *stream = NULL;
    TRY(stream_find_uncaptured(stream_handle, &stream));
    struct executable *executable = handle_use(HANDLE_EXEC, handle);
    REQUIRE(executable, INVALID_VALUE);
    TRY(stream_order(stream));
    executable->fifos[0] = stream->fifo;
    for (size_t branch = 1; branch < executable->graph.branches; branch++)
        if (!executable->fifos[branch])
            executable->fifos[branch] = fifo_open(stream->context, stream->handle);
    /* Launches of one executable graph never overlap. */
    fifo_wait(stream->fifo, executable->last_launch.fifo, &executable->last_launch.clock);
    replay(executable);
    mark_set(&executable->last_launch, stream->fifo->index, &stream->fifo->clock);
    return CUDA_SUCCESS;
}
