/* The chapters of the tour that use actions and buffers. */
#include "tests/support/kernels.h"
#include "tests/sweep/tour.h"

#include <string.h>

typedef gpubuf_status action_opener(gpubuf_context *, gpubuf_operand *, size_t, gpubuf_action **);

static gpubuf_status prepare_collective(gpubuf_context *context, gpubuf_operand *operands,
                                        size_t count, gpubuf_action **out)
{
    return gpubuf_prepare_action_with(context, operands, count, GPUBUF_ACTION_COLLECTIVE,
                                      "labelled", out);
}

static gpubuf_action *open_by(tour *self, action_opener *prepare, gpubuf_context *context,
                              gpubuf_operand *pair)
{
    gpubuf_action *action = NULL;
    STEP_INTO(self, &action, 1, prepare(context, pair, 2, &action));
    self->open_actions++;
    return action;
}

void tour_actions(tour *self)
{
    gpubuf_buffer *x = self->buffers[0].buffer;
    gpubuf_buffer *y = self->buffers[1].buffer;
    gpubuf_buffer *z = self->buffers[2].buffer;
    copy_operand(self, self->second, gpubuf_tile(z, GPUBUF_WRITE, 3, 4, 12, 16),
                 gpubuf_tile(x, GPUBUF_READ, 70, 4, 12, 10));

    gpubuf_operand updated[] = {gpubuf_range(y, GPUBUF_READ, 0, 40),
                                gpubuf_range(z, GPUBUF_READ, 0, 40)};
    gpubuf_operand beside[] = {gpubuf_range(y, GPUBUF_WRITE, 100, 40),
                               gpubuf_range(z, GPUBUF_READ, 100, 40)};
    gpubuf_action *outer = open_by(self, gpubuf_prepare_action_all_write, self->first, updated);
    gpubuf_action *other = open_by(self, gpubuf_try_prepare_action, self->host, beside);
    copy_operand(self, self->first, gpubuf_range(y, GPUBUF_WRITE, 5, 20),
                 gpubuf_range(z, GPUBUF_READ, 0, 20));
    launch_copy(self, self->host, beside);
    STEP(self, gpubuf_wait_till_ready(outer));
    END(self, gpubuf_register_action_all_write(outer));
    END(self, gpubuf_register_action(other));

    gpubuf_operand unused[] = {gpubuf_updates(y), gpubuf_writes(x)};
    gpubuf_action *cancelled = open_by(self, prepare_collective, self->second, unused);
    END(self, gpubuf_cancel_action(cancelled));
    STEP(self, gpubuf_wait_till_finished(y));
    STEP(self, gpubuf_wait_till_released(y));
    copy_operand(self, self->second, gpubuf_writes(x), gpubuf_reads(y));
}

static gpubuf_buffer *view_of(tour *self, const tracked *parent, size_t offset, size_t length)
{
    gpubuf_buffer *view = NULL;
    STEP_INTO(self, &view, 1, gpubuf_buffer_view(parent->buffer, offset, length, &view));
    return view;
}

void tour_copies(tour *self)
{
    enum {
        SOME = 30,
        STRIDE = 5
    };
    tracked *x = &self->buffers[0];
    tracked *z = &self->buffers[2];
    uint32_t words[SOME] = {0};
    STEP_INTO(self, words, SOME, gpubuf_get_data(x->buffer, words, 1, STRIDE, SOME));
    for (size_t i = 0; i < SOME; i++) {
        REQUIRE(words[i] == x->words[1 + i * STRIDE], "word %zu of a strided read is wrong", i);
    }
    make_up_words(self, words, SOME);
    STEP(self, gpubuf_set_data(x->buffer, words, 2, STRIDE, SOME));
    for (size_t i = 0; i < SOME; i++) {
        x->words[2 + i * STRIDE] = words[i];
    }

    gpubuf_buffer *low = view_of(self, x, 0, SOME);
    gpubuf_buffer *overlapping = view_of(self, x, 10, SOME);
    WRITE_STEP(self, x, gpubuf_buffer_copy(overlapping, self->first, low));
    memmove(x->words + 10, x->words, sizeof words);
    WRITE_STEP(self, z, gpubuf_buffer_copy(z->buffer, self->second, x->buffer));
    memcpy(z->words, x->words, sizeof z->words);
    WRITE_STEP(self, x, gpubuf_buffer_fill(low, self->second, &words[0]));
    kernel_fill(self->host, x->words, words[0], SOME);
    STEP(self, gpubuf_buffer_set(overlapping, self->host, words));
    memcpy(x->words + 10, words, sizeof words);
    STEP(self, gpubuf_buffer_retain(low));
    RELEASE(self, gpubuf_buffer_release(low));
    RELEASE(self, gpubuf_buffer_release(low));
    RELEASE(self, gpubuf_buffer_release(overlapping));
}

void tour_sides(tour *self)
{
    gpubuf_buffer *x = self->buffers[0].buffer;
    gpubuf_buffer *y = self->buffers[1].buffer;
    gpubuf_buffer *z = self->buffers[2].buffer;
    STEP(self, gpubuf_buffer_alloc_device(z, self->second, 0, 2, WORDS / 2));
    STEP(self, gpubuf_buffer_upload(z, self->second, 1, 8, 20));
    STEP(self, gpubuf_buffer_upload_from(z, self->second, 200));
    STEP(self, gpubuf_synchronize_to_device(x, self->second));
    copy_operand(self, self->second, gpubuf_writes(y), gpubuf_reads(z));
    STEP(self, gpubuf_buffer_copy_to_host(y, 200));
    const gpubuf_operand soon[] = {gpubuf_range(y, GPUBUF_READ, 0, 50), gpubuf_reads(z)};
    STEP(self, gpubuf_prefetch(self->host, soon, 2));
    STEP(self, gpubuf_prefetch(self->first, soon, 2));
    bool freed = false;
    STEP_INTO(self, &freed, 1,
              gpubuf_buffer_free_device(y, self->second, 0, GPUBUF_TO_END, &freed));
    REQUIRE(freed == stack_is_mirrored(&self->stack), "the device side was%s freed",
            freed ? "" : " not");
    STEP(self, gpubuf_synchronize_to_host(x));
    void *host_side = NULL;
    STEP(self, gpubuf_buffer_peek_host(x, &host_side));
    REQUIRE(memcmp(host_side, self->buffers[0].words, sizeof self->buffers[0].words) == 0,
            "the host side is stale");
}

static void count_release(void *user, void *data)
{
    (void)data;
    ++*(int *)user;
}

static void wrap_device_memory(tour *self)
{
    tracked *x = &self->buffers[0];
    tracked *z = &self->buffers[2];
    void *block = NULL;
    int releases = 0;
    const gpubuf_wrap_options options = {
        .size = sizeof options, .release = count_release, .user = &releases};
    gpubuf_buffer *wrapped = NULL;
    STEP(self, gpubuf_malloc(self->first, sizeof x->words, &block));
    STEP_INTO(self, &wrapped, 1,
              gpubuf_buffer_wrap(self->first, block, WORDS, WORD, &options, &wrapped));
    STEP(self, gpubuf_set_data(wrapped, x->words, 0, 1, WORDS));
    RELEASE(self, gpubuf_buffer_release(wrapped));
    REQUIRE(releases == 1, "the release callback ran %d times", releases);
    WRITE_STEP(self, z, gpubuf_buffer_set(z->buffer, self->first, block));
    memcpy(z->words, x->words, sizeof z->words);
    RELEASE(self, gpubuf_free(self->first, block));
}

void tour_wrapping(tour *self)
{
    const tracked *x = &self->buffers[0];
    uint32_t first[WORDS] = {0};
    uint32_t second[WORDS] = {0};
    gpubuf_buffer *wrapped = NULL;
    STEP_INTO(self, &wrapped, 1,
              gpubuf_buffer_wrap_host(self->runtime, first, WORDS, WORD, &wrapped));
    copy_operand(self, self->first, gpubuf_updates(wrapped), gpubuf_reads(x->buffer));
    STEP(self, gpubuf_buffer_replace_host(wrapped, second, NULL));
    REQUIRE(memcmp(first, x->words, sizeof first) == 0, "replaced memory was not written back");

    copy_operand(self, self->second, gpubuf_writes(wrapped), gpubuf_reads(x->buffer));
    gpubuf_buffer *tail = NULL;
    STEP(self, gpubuf_buffer_view(wrapped, WORDS / 2, WORDS / 2, &tail));
    STEP(self, gpubuf_buffer_discard(tail));
    RELEASE(self, gpubuf_buffer_release(tail));
    RELEASE(self, gpubuf_buffer_release(wrapped));
    REQUIRE(memcmp(second, x->words, sizeof second / 2) == 0,
            "released memory was not written back");
    wrap_device_memory(self);
}

void tour_addresses(tour *self)
{
    tracked *x = &self->buffers[0];
    tracked *y = &self->buffers[1];
    tracked *z = &self->buffers[2];
    void *source = NULL;
    void *target = NULL;
    uintptr_t address = 0;
    STEP_INTO(self, &source, 1,
              gpubuf_buffer_device_pointer(x->buffer, self->second, GPUBUF_READ, &source));
    STEP_INTO(self, &address, 1,
              gpubuf_buffer_device_address(x->buffer, self->second, GPUBUF_READ, &address));
    REQUIRE(address == (uintptr_t)source, "a fixed copy has moved");
    STEP_INTO(self, &target, 1,
              gpubuf_buffer_fix(y->buffer, self->second, GPUBUF_READ_WRITE, &target));
    STEP(self, gpubuf_synchronize_to_device(y->buffer, self->second));
    kernel_move(self->second,
                (gpubuf_move){.to = target, .from = source, .bytes = sizeof y->words, .rows = 1});
    memcpy(y->words, x->words, sizeof y->words);
    copy_operand(self, self->host, gpubuf_range(y->buffer, GPUBUF_WRITE, 0, 9),
                 gpubuf_range(z->buffer, GPUBUF_READ, 0, 9));
    RELEASE(self, gpubuf_buffer_unfix(y->buffer, self->second));

    STEP_INTO(self, &target, 1, gpubuf_buffer_host_pointer(y->buffer, GPUBUF_READ_WRITE, &target));
    STEP_INTO(self, &address, 1, gpubuf_buffer_host_address(y->buffer, GPUBUF_READ, &address));
    REQUIRE(address == (uintptr_t)target, "a fixed copy has moved");
    make_up_words(self, y->words, 20);
    memcpy(target, y->words, 20 * WORD);
    copy_operand(self, self->first, gpubuf_writes(z->buffer), gpubuf_reads(y->buffer));
}

/* ND4J's habit: the host pointer, the device pointer, and then freeing the device side. */
void tour_acquiring(tour *self)
{
    tracked *x = &self->buffers[0];
    tracked *y = &self->buffers[1];
    void *source = NULL;
    void *target = NULL;
    STEP_INTO(self, &source, 1,
              gpubuf_buffer_acquire(x->buffer, self->host, GPUBUF_READ_WRITE, &source));
    make_up_words(self, x->words, 20);
    memcpy(source, x->words, 20 * WORD);

    /* A failed step reads every tracked buffer, which would end this address. */
    gpubuf_buffer *const untracked = x->buffer;
    x->buffer = NULL;
    STEP_INTO(self, &source, 1,
              gpubuf_buffer_acquire(untracked, self->first, GPUBUF_READ, &source));
    STEP_INTO(self, &target, 1,
              gpubuf_buffer_acquire(y->buffer, self->first, GPUBUF_WRITE, &target));
    kernel_move(self->first,
                (gpubuf_move){.to = target, .from = source, .bytes = sizeof y->words, .rows = 1});
    memcpy(y->words, x->words, sizeof y->words);
    x->buffer = untracked;
    STEP(self, gpubuf_buffer_free_device(y->buffer, self->first, 0, GPUBUF_TO_END, NULL));

    const gpubuf_operand result = gpubuf_reads(y->buffer);
    bool ready = false;
    STEP_INTO(self, &ready, 1, gpubuf_is_ready(self->second, &result, 1, &ready));
    STEP(self, gpubuf_prefetch(self->host, &result, 1));
    STEP_INTO(self, &ready, 1, gpubuf_is_ready(self->host, &result, 1, &ready));
}

/* A fault may keep memory from going back to the driver, and then there is no such room. */
static gpubuf_status vacate_device(tour *self)
{
    const size_t all = standin() ? standin()->settings().device_bytes : 0;
    const gpubuf_status status = gpubuf_make_room(self->first, all);
    return status == GPUBUF_ERROR_OUT_OF_MEMORY && fault_fired(self->fault.kind) ? GPUBUF_OK
                                                                                 : status;
}

/* Under a limit of 2 MiB, `huge` is used through windows, and the others spill each other. */
void tour_windows(tour *self)
{
    const size_t pitch = 64 * KIB;
    gpubuf_buffer *x = self->buffers[0].buffer;
    tracked *z = &self->buffers[2];
    gpubuf_buffer *huge = NULL;
    gpubuf_buffer *large[2] = {NULL};
    STEP(self, gpubuf_buffer_create(self->runtime, 16 * pitch, WORD, &huge));
    copy_operand(self, self->first, gpubuf_tile(huge, GPUBUF_WRITE, 0, 16, 16, pitch),
                 gpubuf_tile(x, GPUBUF_READ, 0, 16, 16, 16));
    for (size_t i = 0; i < 2; i++) {
        STEP(self, gpubuf_buffer_create(self->runtime, 5 * pitch, WORD, &large[i]));
        copy_operand(self, self->first, gpubuf_range(large[i], GPUBUF_WRITE, 0, 16),
                     gpubuf_range(huge, GPUBUF_READ, i * pitch, 16));
    }
    void *everything = NULL;
    STEP_INTO(self, &everything, 1, gpubuf_malloc(self->first, 2 * MIB, &everything));
    RELEASE(self, gpubuf_free(self->first, everything));
    copy_operand(self, self->first, gpubuf_writes(z->buffer), gpubuf_reads(x));
    STEP(self, vacate_device(self));

    copy_operand(self, self->second, gpubuf_tile(z->buffer, GPUBUF_WRITE, 0, 16, 16, 16),
                 gpubuf_tile(huge, GPUBUF_READ, 0, 16, 16, pitch));
    memcpy(z->words, self->buffers[0].words, sizeof z->words);
    for (size_t i = 0; i < 2; i++) {
        copy_operand(self, self->second, gpubuf_range(z->buffer, GPUBUF_WRITE, 0, 16),
                     gpubuf_range(large[i], GPUBUF_READ, 0, 16));
        memcpy(z->words, self->buffers[0].words + i * 16, 16 * WORD);
        RELEASE(self, gpubuf_buffer_release(large[i]));
    }
    RELEASE(self, gpubuf_buffer_release(huge));
    uint64_t peak = 0;
    STEP(self, gpubuf_stat(self->runtime, "device_reserved_peak.0", &peak));
    REQUIRE(peak == 2 * MIB, "the peak was %ju bytes", (uintmax_t)peak);
}
