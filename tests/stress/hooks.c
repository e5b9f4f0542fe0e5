/* Threads use the framework hooks at once, on streams that they keep destroying, capture graphs,
   and free each other's blocks. The stand-in aborts if two owners of the same memory are not
   ordered. */
#include "tests/support/driver.h"
#include "tests/support/graphs.h"
#include "tests/support/kernels.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <gpubuf/hooks.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    THREADS = 4,
    ROUNDS = 1500,
    SLOTS = 16,
    WORDS = 64,
    EXIT_SKIPPED = 77
};

static gpubuf_runtime *runtime;
static gpubuf_stream lasting;
static gpubuf_hooks_pool *pool;
static void *_Atomic slots[SLOTS];

static void capture_and_launch(gpubuf_stream stream)
{
    /* In the global mode, the other threads' own calls would end it. */
    const int thread_local_mode = 1;
    gpubuf_hooks_request request = {.bytes = MIB, .stream = stream};
    void *block = NULL;
    REQUIRE_OK(gpubuf_hooks_pool_create(0, &request.pool));
    REQUIRE_DRIVER(cuStreamBeginCapture, (gpubuf_stream, int), stream, thread_local_mode);
    REQUIRE_OK(gpubuf_hooks_allocate(&request, &block));
    stream_fill(stream, block, 0, WORDS);
    REQUIRE_OK(gpubuf_hooks_free(block));
    executable_graph graph = graph_end(stream);
    REQUIRE_OK(gpubuf_hooks_pool_end_capture(request.pool));
    graph_launch(graph, stream);
    graph_destroy(graph);
    REQUIRE_OK(gpubuf_hooks_pool_release(request.pool));
}

static void *churn(void *seed)
{
    gpubuf_context *context = new_context(runtime, 0);
    gpubuf_stream own = new_stream(context);
    for (int round = 0; round < ROUNDS; round++) {
        const size_t choice = (size_t)rand_r(seed);
        gpubuf_stream stream = (gpubuf_stream[]){NULL, own, lasting}[choice % 3];
        const gpubuf_hooks_request request = {.bytes = (1 + choice / 3 % 256) * KIB,
                                              .stream = stream,
                                              .pool = choice % 5 ? NULL : pool};
        void *block = NULL;
        REQUIRE_OK(gpubuf_hooks_allocate(&request, &block));
        stream_fill(stream, block, (uint32_t)round, WORDS);
        if (choice % 7 == 0) {
            gpubuf_torch_record_stream(block, NULL);
        } else if (choice % 11 == 0) {
            REQUIRE_OK(gpubuf_hooks_record_stream(block, 0, own, 0));
        }
        REQUIRE_OK(gpubuf_hooks_free(atomic_exchange(&slots[choice / 1024 % SLOTS], block)));
        if (choice % 101 == 0) {
            destroy_stream(own);
            own = new_stream(context);
        } else if (choice % 499 == 0) {
            gpubuf_torch_empty_cache();
        } else if (choice % 97 == 0) {
            capture_and_launch(own);
        }
    }
    destroy_stream(own);
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

int main(void)
{
    if (!gpu_is_available()) {
        return EXIT_SKIPPED;
    }
    REQUIRE_OK(gpubuf_hooks_runtime(&runtime));
    lasting = new_stream(new_context(runtime, 0));
    REQUIRE_OK(gpubuf_hooks_keep_stream(0, lasting));
    REQUIRE_OK(gpubuf_hooks_pool_create(0, &pool));
    pthread_t threads[THREADS];
    unsigned seeds[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        seeds[i] = i + 1;
        REQUIRE(pthread_create(&threads[i], NULL, churn, &seeds[i]) == 0, "no thread");
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < SLOTS; i++) {
        REQUIRE_OK(gpubuf_hooks_free(slots[i]));
    }
    REQUIRE_OK(gpubuf_hooks_pool_release(pool));
    gpubuf_torch_empty_cache();
    REQUIRE(counter(runtime, "device_reserved") == 0, "freed memory was not given back");
    return 0;
}
