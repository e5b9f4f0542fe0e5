/* Contexts share their transfer streams, and never wait for each other because of it. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

enum {
    MANY = 24
};

static void prefetch(gpubuf_context *context, gpubuf_buffer *buffer)
{
    const gpubuf_operand all = gpubuf_reads(buffer);
    ASSERT_OK(gpubuf_prefetch(context, &all, 1));
}

TEST_ON(GPU_STACKS, streams, idle_ones_serve_every_context_and_direction)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    gpubuf_context *contexts[MANY];
    for (size_t i = 0; i < MANY; i++) {
        contexts[i] = new_context(here.runtime, 0);
    }
    const size_t before = driver->resources().streams;
    for (uint32_t i = 0; i < MANY; i++) {
        gpubuf_buffer *buffer = new_filled(here.host, i);
        action_touch(contexts[i], gpubuf_updates(buffer));
        ASSERT_OK(gpubuf_context_synchronize(contexts[i]));
        ASSERT_OK(gpubuf_buffer_free_device(buffer, contexts[i], 0, GPUBUF_TO_END, NULL));
        check_and_release(buffer, i);
    }
    cr_assert_leq(driver->resources().streams - before, 1);
    for (size_t i = 0; i < MANY; i++) {
        ASSERT_OK(gpubuf_context_release(contexts[i]));
    }
    close_fixture(&here);
}

/* Each waiting context leaves a download stuck behind the stalled kernel, and half of them end. */
TEST_ON(MIRRORED_STACKS, streams, a_transfer_does_not_queue_behind_the_wait_of_another_context)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_context *waiting[MANY];
    gpubuf_buffer *late[MANY];
    gpubuf_buffer *prompt = new_filled(here.host, 1);
    for (size_t i = 0; i < MANY; i++) {
        waiting[i] = new_context(here.runtime, GPUBUF_HOST);
        late[i] = new_filled(here.host, 0);
        action_touch(here.on[0], gpubuf_reads(late[i]));
    }
    stall(here.on[0]);
    for (uint32_t i = 0; i < MANY; i++) {
        action_fill(here.on[0], late[i], i);
        prefetch(waiting[i], late[i]);
        if (i % 2) {
            ASSERT_OK(gpubuf_context_release(waiting[i]));
        }
        action_touch(here.on[1 + i % 3], gpubuf_updates(prompt));
        action_touch(here.host, gpubuf_updates(prompt));
    }
    require_buffer_holds(prompt, 1);
    resume(here.on[0]);
    for (uint32_t i = 0; i < MANY; i++) {
        check_and_release(late[i], i);
        if (i % 2 == 0) {
            ASSERT_OK(gpubuf_context_release(waiting[i]));
        }
    }
    CLOSE_FIXTURE(&here, prompt);
}

TEST_ON(MIRRORED_STACKS, streams, a_read_does_not_queue_behind_a_prefetch_of_its_own_context)
{
    const fixture here = open_fixture_with_streams(stack, NULL);
    gpubuf_buffer *small = new_filled(here.on[1], 1);
    gpubuf_buffer *large = new_filled(here.host, 0);
    action_touch(here.host, gpubuf_updates(small));
    action_touch(here.on[1], gpubuf_updates(small));
    stall(here.on[0]);
    action_fill(here.on[0], large, 2);
    prefetch(here.host, large);
    action_touch(here.host, gpubuf_reads(small));
    resume(here.on[0]);
    check_and_release(small, 1);
    check_and_release(large, 2);
    close_fixture(&here);
}
