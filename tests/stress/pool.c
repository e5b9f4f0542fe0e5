/*
 * Threads press one pool against its limit: each has heaps of its own, borrows from the others',
 * unmaps their free memory and frees their blocks. It is plain C, to run under TSan.
 */
#include "tests/support/kernels.h"
#include "tests/support/random.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    THREADS = 4,
    SLOTS = 80, /* so that one thread alone often meets the limit */
    STEPS = 1500,
    SECONDS = 120,
};

typedef struct marked_block {
    uint32_t *words;
    size_t count;
    uint32_t mark; /* in its first and last word */
} marked_block;

typedef struct worker {
    gpubuf_runtime *runtime;
    _Atomic(void *) *mailbox; /* a block for another thread to free */
    uint64_t random;
    pthread_t thread;
} worker;

static void allocate(worker *self, gpubuf_context *context, marked_block *block)
{
    void *memory = NULL;
    const size_t count = 1 + random_below(&self->random, 8 * MIB >> random_below(&self->random, 8));
    const gpubuf_status status = gpubuf_malloc(context, count * sizeof(uint32_t), &memory);
    if (status != GPUBUF_ERROR_OUT_OF_MEMORY) {
        REQUIRE_OK(status);
        *block = (marked_block){memory, count, (uint32_t)random_next(&self->random)};
        kernel_fill(context, block->words, block->mark, 1);
        kernel_fill(context, block->words + count - 1, block->mark, 1);
    }
}

static void release(worker *self, gpubuf_context *context, marked_block *block)
{
    /* Checking waits for the stream, so most blocks go with their work still pending. */
    if (random_one_in(&self->random, 4)) {
        require_block_holds(context, block->words, block->mark, 1);
        require_block_holds(context, block->words + block->count - 1, block->mark, 1);
    }
    const bool is_passed_on = random_one_in(&self->random, 4);
    REQUIRE_OK(gpubuf_free(context, is_passed_on ? atomic_exchange(self->mailbox, block->words)
                                                 : block->words));
    block->words = NULL;
}

static void *work(void *argument)
{
    worker *const self = argument;
    gpubuf_context *context = new_context(self->runtime, 0);
    marked_block blocks[SLOTS] = {0};
    for (int step = 0; step < STEPS; step++) {
        marked_block *block = &blocks[random_below(&self->random, SLOTS)];
        (block->words ? release : allocate)(self, context, block);
        if (random_one_in(&self->random, 500)) {
            REQUIRE_OK(gpubuf_trim(self->runtime));
        }
    }
    for (size_t i = 0; i < SLOTS; i++) {
        REQUIRE_OK(gpubuf_free(context, blocks[i].words));
    }
    REQUIRE_OK(gpubuf_free(context, atomic_exchange(self->mailbox, NULL)));
    REQUIRE_OK(gpubuf_context_release(context));
    return NULL;
}

static void press(const test_stack *stack)
{
    tell_on_failure("on %s", stack->name);
    gpubuf_runtime *runtime = open_stack(stack, SETTINGS("gpubuf.device_limit=160MiB"));
    _Atomic(void *) mailbox = NULL;
    worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.runtime = runtime, .mailbox = &mailbox, .random = i};
        REQUIRE(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0, "no thread");
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
    }
    REQUIRE(counter(runtime, "pool_pressure_requests") > 0, "the limit was never met");
    REQUIRE_OK(gpubuf_trim(runtime));
    REQUIRE(counter(runtime, "device_reserved") == 0, "a trim left memory behind");
    close_without_leaks(runtime);
}

int main(void)
{
    static const stack_id stacks[] = {STACK_pool_host, STACK_pool, STACK_slabs};
    alarm(SECONDS);
    for (size_t i = 0; i < sizeof stacks / sizeof *stacks; i++) {
        const test_stack stack = stack_of(stacks[i], FLOW_async);
        if (stack_can_run(&stack)) {
            press(&stack);
        }
    }
    return 0;
}
