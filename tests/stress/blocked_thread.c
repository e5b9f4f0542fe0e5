/* No lock that others need is held across a wait for the GPU or a transfer. One thread is blocked
   behind a stalled stream, in each call that can block, while another makes each call that does not
   conflict with it. `blocked_thread [BLOCKING_CALL]`. It is plain C, to run under ThreadSanitizer.
 */
#include "tests/support/actor.h"
#include "tests/support/fixture.h"
#include "tests/support/process.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    HANG_SECONDS = 20,
    EXIT_SKIPPED = 77,
    LARGE_WORDS = 12 << 20,
};

/* here.on[0] is stalled, with a write to `busy` and to a freed block behind the stall. */
typedef struct {
    fixture here;
    gpubuf_buffer *busy, *quiet; /* two parts of one buffer */
    gpubuf_buffer *other;
    uint32_t pageable[WORDS + LARGE_WORDS];
} scene;

typedef struct {
    const char *name;
    actor_job *make;
} call;

#define CALL(name)                                                                                 \
    {                                                                                              \
#name, name                                                                                \
    }

/* Calls that block */

static void read_on_the_host(void *argument)
{
    require_buffer_holds(((scene *)argument)->busy, 2);
}

static void update_on_the_host(void *argument)
{
    const scene *self = argument;
    action_touch(self->here.host, gpubuf_updates(self->busy));
}

/* It follows the stalled write, and is too large for the staging ring to take at once. */
static void upload_pageable_memory(void *argument)
{
    const scene *self = argument;
    action_fill(self->here.host, self->busy, 2);
    action_touch(self->here.on[2], gpubuf_reads(self->busy));
}

static void wait_for_the_buffer(void *argument)
{
    REQUIRE_OK(gpubuf_wait_till_finished(((scene *)argument)->busy));
}

static void synchronize_the_context(void *argument)
{
    REQUIRE_OK(gpubuf_context_synchronize(((scene *)argument)->here.on[0]));
}

static void take_a_host_address(void *argument)
{
    const scene *self = argument;
    REQUIRE_OK(gpubuf_buffer_fix(self->busy, self->here.host, GPUBUF_READ, NULL));
}

static void trim(void *argument)
{
    REQUIRE_OK(gpubuf_trim(((scene *)argument)->here.runtime));
}

/* Calls that must not block meanwhile */

static void use_the_other_part_on_the_device(void *argument)
{
    const scene *self = argument;
    action_touch(self->here.on[1], gpubuf_reads(self->quiet));
}

static void read_the_other_part_on_the_host(void *argument)
{
    require_buffer_holds(((scene *)argument)->quiet, 1);
}

static void use_another_buffer(void *argument)
{
    const scene *self = argument;
    action_fill(self->here.on[1], self->other, 3);
    require_buffer_holds(self->other, 3);
}

static void make_a_buffer(void *argument)
{
    REQUIRE_OK(gpubuf_buffer_release(new_filled(((scene *)argument)->here.on[1], 3)));
}

static void allocate_and_free(void *argument)
{
    gpubuf_context *context = ((scene *)argument)->here.on[1];
    REQUIRE_OK(gpubuf_free(context, new_block(context, 3 * MIB)));
}

static void make_a_context(void *argument)
{
    REQUIRE_OK(gpubuf_context_release(new_context(((scene *)argument)->here.runtime, 0)));
}

static void read_counters(void *argument)
{
    gpubuf_runtime *runtime = ((scene *)argument)->here.runtime;
    REQUIRE(counter(runtime, "pool_device_used") >= counter(runtime, "device_resident"),
            "buffers have more than the pool gave out");
}

static void set_up(scene *self, const test_stack *stack, bool wrapped, size_t busy_words)
{
    self->here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *both = NULL;
    if (wrapped) {
        REQUIRE_OK(gpubuf_buffer_wrap_host(self->here.runtime, self->pageable, WORDS + busy_words,
                                           WORD, &both));
    } else {
        both = new_words(self->here.runtime, WORDS + busy_words);
    }
    action_fill(self->here.host, both, 1);
    action_touch(self->here.on[1], gpubuf_reads(both));
    self->busy = new_view(both, WORDS, busy_words);
    self->quiet = new_view(both, 0, WORDS);
    REQUIRE_OK(gpubuf_buffer_release(both));
    self->other = new_filled(self->here.on[1], 1);
    require_buffer_holds(self->other, 1);

    void *block = new_block(self->here.on[0], 8 * MIB);
    stall(self->here.on[0]);
    action_fill(self->here.on[0], self->busy, 2);
    kernel_fill(self->here.on[0], block, 2, WORDS);
    REQUIRE_OK(gpubuf_free(self->here.on[0], block));
}

static void play(const test_stack *stack, bool wrapped, const call *blocking)
{
    static const call others[] = {
        CALL(use_the_other_part_on_the_device),
        CALL(read_the_other_part_on_the_host),
        CALL(use_another_buffer),
        CALL(make_a_buffer),
        CALL(allocate_and_free),
        CALL(make_a_context),
        CALL(read_counters),
    };
    static scene self;
    actor blocked;
    actor_start(&blocked);
    set_up(&self, stack, wrapped, blocking->make == upload_pageable_memory ? LARGE_WORDS : WORDS);
    gpubuf_stream stalled = gpubuf_context_stream(self.here.on[0]);
    actor_begin(&blocked, blocking->make, &self);
    actor_await_blocking(&blocked);
    for (const call *other = others; other != others + COUNT_OF(others); other++) {
        tell_on_failure("on %s, with %s memory: %s beside %s", stack->name,
                        wrapped ? "wrapped" : "ordinary", other->name, blocking->name);
        alarm(HANG_SECONDS);
        other->make(&self);
        REQUIRE(blocked.busy, "%s did not wait for the stalled stream", blocking->name);
    }
    resume_stream(stalled);
    actor_finish(&blocked);
    actor_stop(&blocked);
    require_buffer_holds(self.busy, 2);
    CLOSE_FIXTURE(&self.here, self.busy, self.quiet, self.other);
}

int main(int argc, char **argv)
{
    static const call blocking[] = {
        CALL(read_on_the_host),
        CALL(update_on_the_host),
        CALL(upload_pageable_memory),
        CALL(wait_for_the_buffer),
        CALL(synchronize_the_context),
        CALL(take_a_host_address),
        CALL(trim),
    };
    const test_stack stack = stack_of(STACK_pool, FLOW_async);
    if (!stack_can_run(&stack)) {
        return EXIT_SKIPPED;
    }
    bool known = false;
    for (const call *each = blocking; each != blocking + COUNT_OF(blocking); each++) {
        if (argc < 2 || strcmp(argv[1], each->name) == 0) {
            if (each->make != upload_pageable_memory) {
                play(&stack, false, each);
            }
            play(&stack, true, each);
            known = true;
        }
    }
    REQUIRE(known, "there is no blocking call '%s'", argv[1]);
    return 0;
}
