/* Threads use the framework hooks at once, on streams that they keep destroying, and free each
   other's blocks. The stand-in aborts if two owners of the same memory are not ordered. */
#include "tests/support/driver.h"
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
static void *_Atomic slots[SLOTS];

static void *churn(void *seed)
{
    gpubuf_context *context = new_context(runtime, 0);
    gpubuf_stream own = new_stream(context);
    for (int round = 0; round < ROUNDS; round++) {
        const size_t choice = (size_t)rand_r(seed);
        gpubuf_stream stream = choice % 3 ? own : NULL;
        void *block = gpubuf_torch_malloc((1 + choice / 3 % 256) * KIB, 0, stream);
        stream_fill(stream, block, (uint32_t)round, WORDS);
        if (choice % 7 == 0) {
            gpubuf_torch_record_stream(block, NULL);
        }
        REQUIRE_OK(gpubuf_hooks_free(atomic_exchange(&slots[choice / 1024 % SLOTS], block)));
        if (choice % 101 == 0) {
            destroy_stream(own);
            own = new_stream(context);
        } else if (choice % 499 == 0) {
            gpubuf_torch_empty_cache();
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
    gpubuf_torch_empty_cache();
    REQUIRE(counter(runtime, "device_reserved") == 0, "freed memory was not given back");
    return 0;
}
