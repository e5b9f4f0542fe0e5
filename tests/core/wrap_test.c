/* Buffers over the caller's own memory. */
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <sys/mman.h>

typedef struct {
    int calls;
    void *data;
    uint32_t first_word; /* at the time of the call */
} release_record;

static void note_release(void *user, void *data)
{
    release_record *record = user;
    *record = (release_record){record->calls + 1, data, *(uint32_t *)data};
}

static gpubuf_wrap_options recorded_in(release_record *record)
{
    return (gpubuf_wrap_options){
        .size = sizeof(gpubuf_wrap_options), .release = note_release, .user = record};
}

static gpubuf_buffer *wrap(gpubuf_context *context, void *data, gpubuf_wrap_options options)
{
    gpubuf_buffer *buffer = NULL;
    options.size = sizeof options;
    ASSERT_OK(gpubuf_buffer_wrap(context, data, WORDS, WORD, &options, &buffer));
    return buffer;
}

TEST_CHECKED_ON(ALL_STACKS, wrap, host_memory_is_the_contents_and_is_written_back_last)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t *numbers = new_numbers(WORDS);
    gpubuf_buffer *buffer = NULL;
    ASSERT_OK(gpubuf_buffer_wrap_host(here.runtime, numbers, WORDS, WORD, &buffer));
    cr_assert_eq(gpubuf_buffer_memory_kind(buffer),
                 stack_has_gpu(stack) ? GPUBUF_MEMORY_MIRRORED : GPUBUF_MEMORY_HOST);
    require_numbered(here.device, gpubuf_reads(buffer));

    gpubuf_operand operand = gpubuf_updates(buffer);
    gpubuf_action *action = prepare(here.host, &operand, 1);
    cr_assert_eq(operand.pointer, numbers);
    numbers[1] = FILLER;
    ASSERT_OK(gpubuf_register_action(action));
    fill_operand(here.device, gpubuf_range(buffer, GPUBUF_READ_WRITE, 2, 2), FILLER);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    cr_assert_arr_eq(numbers, ((uint32_t[]){0, FILLER, FILLER, FILLER, 4}), sizeof(uint32_t[5]));
    free(numbers);
    close_fixture(&here);
}

TEST_ON(ALL_STACKS, wrap, release_is_called_once_after_the_last_view_and_action)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    release_record record = {0};
    gpubuf_buffer *buffer = wrap(here.host, words, recorded_in(&record));
    gpubuf_buffer *view = new_view(buffer, 0, 1);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    gpubuf_operand operand = gpubuf_range(view, GPUBUF_WRITE, 0, 1);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    ASSERT_OK(gpubuf_buffer_release(view));
    cr_assert_eq(record.calls, 0);
    fill_rows(here.device, &operand, FILLER);
    ASSERT_OK(gpubuf_register_action(action));
    cr_assert_eq(record.calls, 1);
    cr_assert_eq(record.data, words);
    cr_assert_eq(record.first_word, FILLER);

    const gpubuf_wrap_options options = recorded_in(&record);
    ASSERT_STATUS(gpubuf_buffer_wrap(here.host, words, SIZE_MAX / 2, WORD, &options, &buffer),
                  GPUBUF_ERROR_RANGE);
    close_fixture(&here);
    cr_assert_eq(record.calls, 1);
}

TEST_ON(GPU_STACKS, wrap, discarding_skips_the_write_back)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    gpubuf_buffer *buffer = wrap(here.host, words, (gpubuf_wrap_options){0});
    action_fill(here.device, buffer, FILLER);
    ASSERT_OK(gpubuf_buffer_discard(buffer));
    ASSERT_OK(gpubuf_buffer_release(buffer));
    REQUIRE_COUNTER(&here, "bytes_to_host", 0);
    cr_assert_eq(words[0], 0);
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, wrap, a_failed_copy_does_not_lose_the_write_back)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    gpubuf_buffer *buffer = wrap(here.host, words, (gpubuf_wrap_options){0});
    action_fill(here.device, buffer, FILLER);
    driver->keep_failing("cuMemcpyAsync", 1, 0);
    ASSERT_ERROR(gpubuf_buffer_release(buffer), GPUBUF_ERROR_DRIVER, "still live");
    cr_assert_eq(driver->failed_calls(), 1);
    driver->stop_failing();
    CLOSE_FIXTURE(&here, buffer);
    cr_assert_eq(words[WORDS - 1], FILLER);
}

TEST_CHECKED_ON(ALL_STACKS, wrap, read_only_memory_refuses_every_write)
{
    const fixture here = open_fixture(stack, NULL);
    void *zeros = mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    gpubuf_buffer *whole =
        wrap(here.host, zeros, (gpubuf_wrap_options){.flags = GPUBUF_WRAP_READ_ONLY});
    gpubuf_buffer *buffer = new_view(whole, 0, WORDS);
    gpubuf_buffer *other = new_numbered(&here, WORDS);
    cr_assert(gpubuf_buffer_is_read_only(buffer));

    const uint32_t words[WORDS] = {1};
    gpubuf_operand operands[] = {gpubuf_reads(buffer), gpubuf_updates(buffer)};
    gpubuf_action *action = NULL;
    void *pointer = NULL;
#define REFUSED(call) ASSERT_ERROR(call, GPUBUF_ERROR_INVALID, "read-only")
    REFUSED(gpubuf_prepare_action(here.device, operands, 2, &action));
    REFUSED(gpubuf_prepare_action_all_write(here.device, operands, 1, &action));
    REFUSED(gpubuf_set_data(buffer, words, 0, 1, 1));
    REFUSED(gpubuf_buffer_set(buffer, here.host, words));
    REFUSED(gpubuf_buffer_fill(buffer, here.device, words));
    REFUSED(gpubuf_buffer_copy(buffer, here.device, other));
    REFUSED(gpubuf_buffer_discard(buffer));
    REFUSED(gpubuf_buffer_host_pointer(buffer, GPUBUF_WRITE, &pointer));
#undef REFUSED
    action_copy(here.device, other, buffer);
    require_buffer_holds(other, 0);
    CLOSE_FIXTURE(&here, whole, buffer, other);
    munmap(zeros, BYTES);
}

TEST_CHECKED_ON(ALL_STACKS, wrap, device_memory_counts_as_written_by_queued_work)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t *block = NULL;
    ASSERT_OK(gpubuf_malloc(here.device, BYTES, (void **)&block));
    delay(here.device);
    kernel_fill(here.device, block, 1, WORDS);
    gpubuf_buffer *buffer = wrap(here.device, block, (gpubuf_wrap_options){0});
    require_buffer_holds(buffer, 1);

    bool freed = true;
    ASSERT_OK(gpubuf_buffer_free_device(buffer, here.device, 0, GPUBUF_TO_END, &freed));
    cr_assert_not(freed);
    action_fill(here.host, buffer, FILLER);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    require_block_holds(here.device, block, FILLER, WORDS);
    ASSERT_OK(gpubuf_free(here.device, block));
    close_fixture(&here);
}

TEST_ON(MIRRORED_STACKS, wrap, page_locked_memory_is_uploaded_without_staging)
{
    const standin_controls *driver = standin_or_skip();
    const fixture here = open_fixture(stack, NULL);
    void *locked = NULL;
    ASSERT_OK(gpubuf_malloc(here.host, BYTES, &locked));
    kernel_fill(here.host, locked, FILLER, WORDS);
    gpubuf_buffer *buffer =
        wrap(here.host, locked, (gpubuf_wrap_options){.flags = GPUBUF_WRAP_PAGE_LOCKED});
    const size_t locked_before = driver->resources().locked_bytes;
    driver->reset_counters();
    ASSERT_OK(gpubuf_synchronize_to_device(buffer, here.device));
    cr_assert_eq(driver->calls("cuMemcpyAsync"), 1);
    cr_assert_eq(driver->host_waits(), 0);
    cr_assert_eq(driver->resources().locked_peak, locked_before);
    ASSERT_OK(gpubuf_buffer_release(buffer));
    kernel_fill(here.host, locked, 0, WORDS); /* a race, had the release not waited */
    ASSERT_OK(gpubuf_free(here.host, locked));
    close_fixture(&here);
}

TEST_CHECKED_ON(ALL_STACKS, wrap, replacing_the_host_side_lets_the_old_one_go)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t first[WORDS] = {0};
    uint32_t *second = new_numbers(WORDS);
    release_record record = {0};
    const gpubuf_wrap_options options = recorded_in(&record);
    gpubuf_buffer *buffer = new_words(here.runtime, WORDS);
    gpubuf_buffer *view = new_view(buffer, 0, 1);
    action_fill(here.device, buffer, 1);
    ASSERT_OK(gpubuf_buffer_replace_host(buffer, first, &options));
    require_buffer_holds(buffer, 0);

    action_fill(here.device, buffer, FILLER);
    ASSERT_OK(gpubuf_buffer_replace_host(buffer, second, NULL));
    cr_assert(record.calls == 1 && record.first_word == FILLER);
    require_numbered(here.device, gpubuf_reads(buffer));
    require_buffer_holds(view, 0);
    void *host = NULL;
    ASSERT_OK(gpubuf_buffer_peek_host(buffer, &host));
    cr_assert_eq(host, second);
    CLOSE_FIXTURE(&here, buffer, view);
    cr_assert_eq(record.calls, 1);
    free(second);
}

TEST_ON(ALL_STACKS, wrap, a_refused_replacement_keeps_the_contents)
{
    const fixture here = open_fixture(stack, NULL);
    uint32_t words[WORDS] = {0};
    gpubuf_buffer *buffer = new_numbered(&here, WORDS);
    gpubuf_buffer *part = new_view(buffer, 0, WORDS - 1);
    ASSERT_STATUS(gpubuf_buffer_replace_host(part, words, NULL), GPUBUF_ERROR_INVALID);

    gpubuf_operand operand = gpubuf_reads(part);
    gpubuf_action *action = prepare(here.device, &operand, 1);
    ASSERT_STATUS(gpubuf_buffer_replace_host(buffer, words, NULL), GPUBUF_ERROR_BUSY);
    ASSERT_OK(gpubuf_register_action(action));
    ASSERT_OK(gpubuf_buffer_fix(part, here.device, GPUBUF_FIX_ONLY, NULL));
    ASSERT_STATUS(gpubuf_buffer_replace_host(buffer, words, NULL), GPUBUF_ERROR_BUSY);
    require_numbered(here.host, gpubuf_reads(buffer));
    CLOSE_FIXTURE(&here, buffer, part);
}
