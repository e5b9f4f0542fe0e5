/* Shows how cost grows with the work; measure.sh runs it and counts instructions.

     scaling ranges STACK N   actions on a buffer with N separate dirty ranges
     scaling blocks STACK N   frees and allocations among N live blocks
     scaling actions STACK N  N actions, printing the memory in use after each tenth

   The first two print how many calls the functions named measured_* made. */
#include "common/compiler.h"
#include "tests/support/kernels.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MEASURED_ROUNDS = 2000,
    RANGE_WORDS = 16,
    BUFFERS = 4,
    BUFFER_WORDS = 4096,
    CROSSING_ODDS = 1024,
};

typedef struct {
    gpubuf_runtime *runtime;
    gpubuf_context *host, *streams[2];
    uint64_t random;
    size_t size;
} bench;

/* Dirty ranges alternate with clean ones. */
static gpubuf_operand nth_range(gpubuf_buffer *buffer, gpubuf_mode mode, size_t index)
{
    return gpubuf_range(buffer, mode, 2 * index * RANGE_WORDS, RANGE_WORDS);
}

/* Each round cleans one range by reading it on the device, and dirties it again. */
static NOT_INLINED void measured_ranges(bench *self, gpubuf_buffer *buffer)
{
    for (size_t round = 0; round < MEASURED_ROUNDS; round++) {
        const size_t index = random_below(&self->random, self->size);
        action_touch(self->streams[0], nth_range(buffer, GPUBUF_READ, index));
        action_touch(self->host, nth_range(buffer, GPUBUF_WRITE, index));
    }
}

static void run_ranges(bench *self)
{
    gpubuf_buffer *buffer = new_words(self->runtime, 2 * self->size * RANGE_WORDS);
    action_touch(self->host, gpubuf_writes(buffer));
    action_touch(self->streams[0], gpubuf_reads(buffer));
    for (size_t index = 0; index < self->size; index++) {
        action_touch(self->host, nth_range(buffer, GPUBUF_WRITE, index));
    }
    measured_ranges(self, buffer);
    REQUIRE_OK(gpubuf_buffer_release(buffer));
    printf("%d\n", 2 * MEASURED_ROUNDS);
}

static void allocate(bench *self, void **out)
{
    REQUIRE_OK(gpubuf_malloc(self->streams[0], random_between(&self->random, 1, 2 * KIB), out));
}

static NOT_INLINED void measured_blocks(bench *self, void **blocks)
{
    for (size_t round = 0; round < MEASURED_ROUNDS; round++) {
        void **slot = &blocks[random_below(&self->random, self->size)];
        REQUIRE_OK(gpubuf_free(self->streams[0], *slot));
        allocate(self, slot);
    }
}

static void run_blocks(bench *self)
{
    void **blocks = calloc(self->size, sizeof *blocks);
    REQUIRE(blocks, "no memory for %zu pointers", self->size);
    for (size_t i = 0; i < self->size; i++) {
        allocate(self, &blocks[i]);
    }
    measured_blocks(self, blocks);
    for (size_t i = 0; i < self->size; i++) {
        REQUIRE_OK(gpubuf_free(self->streams[0], blocks[i]));
    }
    free(blocks);
    printf("%d\n", 2 * MEASURED_ROUNDS);
}

/* Most actions stay on one stream, as in a real program; a few cross to another, or the host. */
static void act_at_random(bench *self, gpubuf_buffer *const *buffers)
{
    const size_t draw = random_below(&self->random, CROSSING_ODDS);
    gpubuf_context *context = draw == 0 ? self->host : self->streams[draw == 1];
    const gpubuf_mode mode =
        (gpubuf_mode)random_between(&self->random, GPUBUF_READ, GPUBUF_READ_WRITE);
    gpubuf_buffer *buffer = buffers[random_below(&self->random, BUFFERS)];
    action_touch(
        context,
        random_one_in(&self->random, 2)
            ? gpubuf_range(buffer, mode, 0, GPUBUF_TO_END)
            : nth_range(buffer, mode, random_below(&self->random, BUFFER_WORDS / RANGE_WORDS / 2)));
}

static void run_actions(bench *self)
{
    gpubuf_buffer *buffers[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++) {
        buffers[i] = new_words(self->runtime, BUFFER_WORDS);
    }
    printf("%12s %12s %12s %8s\n", "actions", "heap bytes", "reserved", "events");
    for (size_t done = 0, tenth = 1; tenth <= 10; tenth++) {
        for (; done < self->size * tenth / 10; done++) {
            act_at_random(self, buffers);
        }
        printf("%12zu %12zu %12ju %8ju\n", done, malloc_bytes(),
               (uintmax_t)(counter(self->runtime, "device_reserved") +
                           counter(self->runtime, "host_reserved")),
               (uintmax_t)counter(self->runtime, "events_created"));
    }
    for (size_t i = 0; i < BUFFERS; i++) {
        REQUIRE_OK(gpubuf_buffer_release(buffers[i]));
    }
}

static void run(void (*workload)(bench *), test_stack stack, size_t size)
{
    bench self = {.runtime = open_stack(&stack, NULL), .size = size};
    self.host = new_context(self.runtime, GPUBUF_HOST);
    self.streams[0] = new_context(self.runtime, 0);
    self.streams[1] = new_context(self.runtime, 0);
    workload(&self);
    REQUIRE_OK(gpubuf_context_release(self.host));
    REQUIRE_OK(gpubuf_context_release(self.streams[0]));
    REQUIRE_OK(gpubuf_context_release(self.streams[1]));
    close_without_leaks(self.runtime);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*workload)(bench *);
    } workloads[] = {{"ranges", run_ranges}, {"blocks", run_blocks}, {"actions", run_actions}};
    for (size_t i = 0; argc == 4 && i < COUNT_OF(workloads); i++) {
        if (strcmp(argv[1], workloads[i].name) == 0 && parse_number(argv[3]) > 0) {
            run(workloads[i].workload, stack_named(argv[2]), parse_number(argv[3]));
            return 0;
        }
    }
    (void)fputs("usage: scaling ranges|blocks|actions STACK N\n", stderr);
    return 2;
}
