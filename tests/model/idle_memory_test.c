/* A model of what memory is really in use. Two runtimes and threads that come and go share a
   device, and allocate and free at random. The model knows only the live blocks and the driver's
   granule: a request must succeed if they leave room, and a trim must give back all the rest. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdio.h>

enum {
    RUNTIMES = 2,
    BLOCKS = 96,
    STEPS = 600,
    DEVICE_GRANULES = 4096, /* large enough for the pool to grow by many granules at a time */
};

#define GRANULE (2 * MIB)

typedef struct {
    void *pointer; /* NULL in a free slot */
    size_t bytes;
    gpubuf_context *context; /* to free it on */
} block;

typedef struct {
    uint64_t random;
    size_t runtime_count;
    fixture runtimes[RUNTIMES];
    block blocks[BLOCKS];
    size_t requests_near_the_end; /* that left less than a tenth of the device */
} machine;

static uintptr_t first_granule(const block *of)
{
    return (uintptr_t)of->pointer / GRANULE;
}

static uintptr_t last_granule(const block *of)
{
    return ((uintptr_t)of->pointer + of->bytes - 1) / GRANULE;
}

static int by_address(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const block *)left)->pointer;
    const uintptr_t b = (uintptr_t)((const block *)right)->pointer;
    return (a > b) - (a < b);
}

static size_t granules_in_use(machine *self)
{
    qsort(self->blocks, BLOCKS, sizeof(block), by_address);
    size_t count = 0;
    for (const block *at = self->blocks; at != self->blocks + BLOCKS; at++) {
        if (at->pointer) {
            const bool shares =
                at != self->blocks && at[-1].pointer && last_granule(at - 1) == first_granule(at);
            count += last_granule(at) - first_granule(at) + !shares;
        }
    }
    return count;
}

static gpubuf_context *choose_context(machine *self)
{
    return self->runtimes[random_below(&self->random, self->runtime_count)]
        .on[random_below(&self->random, STREAMS)];
}

static size_t choose_bytes(machine *self)
{
    static const size_t most[] = {64 * KIB, 3 * MIB, 24 * MIB, 24 * MIB, 200 * MIB};
    return random_between(&self->random, WORD, most[random_below(&self->random, COUNT_OF(most))]);
}

/* Leaves work pending on it, which must not keep it from being given back either. */
static void *new_used_block(gpubuf_context *context, size_t bytes)
{
    void *pointer = new_block(context, bytes);
    kernel_fill(context, pointer, 1, 1);
    return pointer;
}

static void *use_default_context(void *argument)
{
    const block *wanted = argument;
    gpubuf_context *context = NULL;
    REQUIRE_OK(gpubuf_context_default(gpubuf_context_runtime(wanted->context), 0, &context));
    REQUIRE_OK(gpubuf_free(context, new_used_block(context, wanted->bytes)));
    return NULL;
}

static void require_trim_leaves_what_is_used(machine *self)
{
    uint64_t reserved = 0;
    for (size_t i = 0; i < self->runtime_count; i++) {
        REQUIRE_OK(gpubuf_trim(self->runtimes[i].runtime));
        reserved += counter(self->runtimes[i].runtime, "device_reserved");
    }
    const size_t used = granules_in_use(self) * GRANULE;
    REQUIRE(reserved == used, "a trim left %ju MiB, and blocks touch %zu MiB",
            (uintmax_t)(reserved / MIB), used / MIB);
}

static void take_step(machine *self)
{
    const size_t room = (DEVICE_GRANULES - granules_in_use(self)) * GRANULE;
    block *slot = &self->blocks[random_below(&self->random, BLOCKS)];
    block wanted = {.bytes = choose_bytes(self), .context = choose_context(self)};
    const size_t kind = random_below(&self->random, 40);
    if (kind == 0) {
        require_trim_leaves_what_is_used(self);
    } else if (kind == 1) {
        const size_t bytes =
            room - random_below(&self->random, 2) * random_below(&self->random, room / 2);
        self->requests_near_the_end += room - bytes < DEVICE_GRANULES * GRANULE / 10;
        REQUIRE_OK(gpubuf_free(wanted.context, new_used_block(wanted.context, bytes)));
    } else if (slot->pointer) {
        REQUIRE_OK(gpubuf_free(slot->context, slot->pointer));
        *slot = (block){0};
    } else if (wanted.bytes <= room && kind < 6) {
        run_threads(1, use_default_context, &wanted);
    } else if (wanted.bytes <= room) {
        wanted.pointer = new_used_block(wanted.context, wanted.bytes);
        *slot = wanted;
    }
}

static void run_machine(const test_stack *stack, size_t runtimes, const char *const *settings)
{
    const uint64_t first = number_from_environment("MODEL_SEED", 1);
    for (uint64_t seed = first; seed - first < number_from_environment("MODEL_PROGRAMS", 1);
         seed++) {
        tell_on_failure("to repeat: MODEL_SEED=%ju tests/model/model_test --filter idle_memory/%s",
                        (uintmax_t)seed, criterion_current_test->name);
        machine self = {.random = seed, .runtime_count = runtimes};
        for (size_t i = 0; i < runtimes; i++) {
            self.runtimes[i] = open_fixture_with_streams(stack, settings);
        }
        for (size_t step = 0; step < STEPS; step++) {
            take_step(&self);
        }
        for (block *at = self.blocks; at != self.blocks + BLOCKS; at++) {
            REQUIRE(!at->pointer || gpubuf_free(at->context, at->pointer) == GPUBUF_OK, "%s",
                    gpubuf_last_error());
            *at = (block){0};
        }
        require_trim_leaves_what_is_used(&self);
        cr_assert_gt(self.requests_near_the_end, 0);
        for (size_t i = runtimes; i-- > 1;) {
            release_fixture_contexts(&self.runtimes[i]);
            REQUIRE_OK(gpubuf_close(self.runtimes[i].runtime));
        }
        close_fixture(&self.runtimes[0]);
    }
}

/* The model must know the device's size to the byte, and a real driver takes some for itself. */
static void use_a_device_of_known_size(void)
{
    standin_settings settings = standin_or_skip()->settings();
    settings.device_bytes = DEVICE_GRANULES * GRANULE;
    standin()->reset(&settings);
}

TEST_ON(DEFAULT_STACK, idle_memory, is_no_obstacle_on_a_full_device)
{
    use_a_device_of_known_size();
    run_machine(stack, 1, NULL);
}

TEST_ON(DEFAULT_STACK, idle_memory, is_no_obstacle_under_a_limit)
{
    standin_settings settings = standin_or_skip()->settings();
    settings.device_bytes = 2 * GRANULE * DEVICE_GRANULES;
    standin()->reset(&settings);
    run_machine(stack, 1, SETTINGS(text_of("gpubuf.device_limit=%zu", DEVICE_GRANULES * GRANULE)));
}
