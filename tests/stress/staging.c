/* Threads move wrapped pageable memory through the staging ring and its workers, and trim it. */
#include "tests/support/driver.h"
#include "tests/support/kernels.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    THREADS = 4,
    ROUNDS = 3,
    WORDS = 400000, /* enough to start the workers */
    SKIPPED = 77
};

static gpubuf_runtime *runtime;

static gpubuf_buffer *wrap(uint32_t *words)
{
    gpubuf_buffer *buffer = NULL;
    REQUIRE_OK(gpubuf_buffer_wrap_host(runtime, words, WORDS, sizeof(*words), &buffer));
    return buffer;
}

static void *copy_through_device(void *argument)
{
    const uint32_t thread = *(const uint32_t *)argument;
    gpubuf_context *context = new_context(runtime, (int)thread % gpubuf_device_count(runtime));
    uint32_t *from = calloc(2 * (size_t)WORDS, sizeof(*from));
    REQUIRE(from, "out of memory");
    uint32_t *to = from + WORDS;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        for (uint32_t i = 0; i < WORDS; i++) {
            from[i] = (i * THREADS + thread) * ROUNDS + round;
        }
        gpubuf_buffer *source = wrap(from);
        gpubuf_buffer *result = wrap(to);
        action_copy(context, result, source);
        REQUIRE_OK(gpubuf_buffer_release(source));
        REQUIRE_OK(gpubuf_buffer_release(result));
        for (uint32_t i = 0; i < WORDS; i++) {
            REQUIRE(to[i] == from[i], "word %u of thread %u is wrong", i, thread);
        }
        REQUIRE_OK(gpubuf_trim(runtime));
    }
    free(from);
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

int main(void)
{
    if (!gpu_is_available()) {
        return SKIPPED;
    }
    use_devices(2, true);
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    runtime = open_stack(&stack, SETTINGS("pinned.staging_size=8MiB"));
    pthread_t threads[THREADS];
    uint32_t numbers[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        numbers[i] = i;
        REQUIRE(pthread_create(&threads[i], NULL, copy_through_device, &numbers[i]) == 0,
                "cannot start a thread");
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    close_without_leaks(runtime);
    return 0;
}
