/* Judges each call of a tour, and keeps the contents that its buffers must have. */
#include "tests/sweep/tour.h"

#include "tests/support/kernels.h"

#include <stdio.h>
#include <string.h>

static void require_clear_error(tour *self, const char *call, gpubuf_status status)
{
    const char *cause = gpubuf_last_error();
    REQUIRE(!self->fault_ended && fault_fired(self->fault.kind) &&
                fault_explains(self->fault.kind, status),
            "%s gave %s: %s", call, gpubuf_status_name(status), cause);
    const bool names_cause = status == GPUBUF_ERROR_DRIVER
                                 ? strstr(cause, " failed with CUDA") != NULL
                                 : strstr(cause, "memory") || strstr(cause, "no room");
    REQUIRE(names_cause, "%s gave %s, and this does not name the cause: %s", call,
            gpubuf_status_name(status), cause);
}

static void compare(const tracked *expected, const uint32_t *words)
{
    for (size_t i = 0; i < WORDS; i++) {
        REQUIRE(words[i] == expected->words[i], "word %zu of '%s' is %u, not %u", i,
                gpubuf_buffer_label(expected->buffer), words[i], expected->words[i]);
    }
}

void end_fault(tour *self)
{
    fault_stop(self->fault.kind);
    self->fault_ended = true;
}

bool must_repeat(tour *self, const char *call, gpubuf_status status)
{
    if (status == GPUBUF_OK) {
        return false;
    }
    require_clear_error(self, call, status);
    if (++self->failures == 1 && self->fault.extent != FAULT_ONCE) {
        return true;
    }
    end_fault(self);
    for (size_t i = 0; i < TRACKED && self->open_actions == 0; i++) {
        uint32_t words[WORDS];
        if (self->buffers[i].buffer) {
            REQUIRE_OK(gpubuf_get_data(self->buffers[i].buffer, words, 0, 1, WORDS));
            compare(&self->buffers[i], words);
        }
    }
    return true;
}

void save_output(tour *self, const void *output, size_t bytes)
{
    REQUIRE(bytes <= sizeof self->saved_output, "the output is too large to save");
    memcpy(self->saved_output, output, bytes);
}

gpubuf_status output_checked(const tour *self, const void *output, size_t bytes,
                             gpubuf_status status)
{
    REQUIRE(status == GPUBUF_OK || memcmp(self->saved_output, output, bytes) == 0,
            "a call changed its output, and failed: %s", gpubuf_last_error());
    return status;
}

gpubuf_status needs_no_malloc(const tour *self, const char *call, gpubuf_status status)
{
    REQUIRE(status == GPUBUF_OK || self->fault.kind != FAULT_MALLOC || fault_stopped_write_back(),
            "%s failed: %s", call, gpubuf_last_error());
    return status;
}

bool must_repeat_write(tour *self, const tracked *target, const char *call, gpubuf_status status)
{
    if (status == GPUBUF_OK || self->stack.flow == FLOW_async) {
        return must_repeat(self, call, status);
    }
    require_clear_error(self, call, status);
    self->failures++;
    end_fault(self);
    REQUIRE_OK(gpubuf_set_data(target->buffer, target->words, 0, 1, WORDS));
    return true;
}

void ended(tour *self, const char *call, gpubuf_status status)
{
    self->open_actions--;
    (void)must_repeat(self, call, needs_no_malloc(self, call, status));
}

void check_contents(tour *self)
{
    for (size_t i = 0; i < TRACKED; i++) {
        uint32_t words[WORDS];
        STEP(self, gpubuf_get_data(self->buffers[i].buffer, words, 0, 1, WORDS));
        compare(&self->buffers[i], words);
    }
}

void make_up_words(tour *self, uint32_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        words[i] = ++self->next_value;
    }
}

gpubuf_action *open_action(tour *self, gpubuf_context *context, gpubuf_operand *operands,
                           size_t count)
{
    gpubuf_action *action = NULL;
    STEP_INTO(self, operands, count, gpubuf_prepare_action(context, operands, count, &action));
    self->open_actions++;
    return action;
}

static uint32_t *expected_words(tour *self, const gpubuf_operand *operand)
{
    for (size_t i = 0; i < TRACKED; i++) {
        if (self->buffers[i].buffer == operand->buffer) {
            return self->buffers[i].words + operand->offset;
        }
    }
    return NULL;
}

/* A tracked buffer written from one that is not tracked is the caller's to account for. */
void launch_copy(tour *self, gpubuf_context *context, const gpubuf_operand *operands)
{
    const gpubuf_operand *to = &operands[0];
    const gpubuf_operand *from = &operands[1];
    const size_t bytes = min_size(to->length, WORDS) * WORD;
    kernel_move(context, (gpubuf_move){to->pointer, from->pointer, bytes, to->rows,
                                       to->pitch * WORD, from->pitch * WORD});
    uint32_t *target = expected_words(self, to);
    const uint32_t *source = expected_words(self, from);
    for (size_t row = 0; target && source && row < to->rows; row++) {
        memcpy(target + row * to->row_stride, source + row * from->row_stride, bytes);
    }
}

void copy_operand(tour *self, gpubuf_context *context, gpubuf_operand to, gpubuf_operand from)
{
    gpubuf_operand operands[] = {to, from};
    gpubuf_action *action = open_action(self, context, operands, 2);
    launch_copy(self, context, operands);
    END(self, gpubuf_register_action(action));
}

void begin_tour(tour *self)
{
    static const char *const labels[TRACKED] = {"x", "y", "z"};
    STEP_INTO(self, &self->runtime, 1,
              try_open_stack(&self->stack, self->settings, &self->runtime));
    STEP_INTO(self, &self->host, 1, gpubuf_context_host(self->runtime, &self->host));
    STEP_INTO(self, &self->first, 1, gpubuf_context_create(self->runtime, 0, &self->first));
    STEP(self, gpubuf_context_create(self->runtime, gpubuf_device_count(self->runtime) - 1,
                                     &self->second));
    for (size_t i = 0; i < TRACKED; i++) {
        gpubuf_buffer *buffer = NULL;
        STEP_INTO(self, &buffer, 1, gpubuf_buffer_create(self->runtime, WORDS, WORD, &buffer));
        STEP(self, gpubuf_buffer_set_label(buffer, labels[i]));
        make_up_words(self, self->buffers[i].words, WORDS);
        STEP(self, gpubuf_set_data(buffer, self->buffers[i].words, 0, 1, WORDS));
        self->buffers[i].buffer = buffer;
    }
    copy_operand(self, self->first,
                 gpubuf_range(self->buffers[0].buffer, GPUBUF_WRITE, 0, WORDS / 2),
                 gpubuf_range(self->buffers[1].buffer, GPUBUF_READ, WORDS / 2, WORDS / 2));
}

void end_tour(tour *self)
{
    check_contents(self);
    for (size_t i = 0; i < TRACKED; i++) {
        gpubuf_buffer *buffer = self->buffers[i].buffer;
        self->buffers[i].buffer = NULL;
        RELEASE(self, gpubuf_buffer_release(buffer));
    }
    RELEASE(self, gpubuf_context_release(self->host));
    RELEASE(self, gpubuf_context_release(self->first));
    RELEASE(self, gpubuf_context_release(self->second));
    RELEASE(self, gpubuf_close(self->runtime));
}
