/* User objects, which graphs keep alive. The last reference calls the destructor at once, where a
   real driver first lets the graph's launches finish. */
#include "tests/standin/src/stream.h"

struct CUuserObject_st {
    CUhostFn destroy;
    void *argument;
    size_t references;
};

/* One graph's references to one object. */
struct retained {
    struct retained *next;
    CUuserObject object;
    size_t count;
};

static void release(CUuserObject object, size_t count)
{
    object->references -= count;
    if (object->references)
        return;
    const bool was_in_callback = in_callback;
    in_callback = true;
    object->destroy(object->argument);
    in_callback = was_in_callback;
    private_free(object, sizeof *object);
}

static void retain(struct graph *graph, CUuserObject object, size_t count)
{
    struct retained *added = private_alloc(sizeof *added);
    *added = (struct retained){graph->retained, object, count};
    graph->retained = added;
    object->references += count;
}

void user_objects_copy(struct graph *to, const struct graph *from)
{
    for (const struct retained *at = from->retained; at; at = at->next)
        retain(to, at->object, at->count);
}

void user_objects_release(struct graph *graph)
{
    while (graph->retained) {
        struct retained *first = graph->retained;
        graph->retained = first->next;
        release(first->object, first->count);
        private_free(first, sizeof *first);
    }
}

CUresult cuUserObjectCreate(CUuserObject *out, void *argument, CUhostFn destroy,
                            unsigned references, unsigned flags)
{
    ENTER(PLAIN);
    REQUIRE(out && destroy && references && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            INVALID_VALUE);
    *out = private_alloc(sizeof **out);
    **out = (struct CUuserObject_st){destroy, argument, references};
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    ENTER(PLAIN);
    REQUIRE(object && count && count <= object->references, INVALID_VALUE);
    release(object, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph handle, CUuserObject object, unsigned count,
                                 unsigned flags)
{
    ENTER(PLAIN);
    struct graph *graph = handle_use(HANDLE_GRAPH, handle);
    REQUIRE(graph && object && count && flags <= CU_GRAPH_USER_OBJECT_MOVE, INVALID_VALUE);
    retain(graph, object, count);
    if (flags)
        release(object, count);
    return CUDA_SUCCESS;
}
