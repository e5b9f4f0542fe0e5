/* Turns a trace's pointers into slots and its streams into small numbers, event by event. */
#include "tools/gpubuf/trace/builder.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>

/* A node of either tree. */
struct handle_node {
    uint64_t handle;
    int device; /* of a block: a log may number each device's pointers from 1 */
    uint32_t number;
};

/* In a search, ROW_NO_DEVICE matches any device. */
static int compare_handles(const void *left, const void *right)
{
    const handle_node *const a = left;
    const handle_node *const b = right;
    if (a->handle != b->handle) {
        return a->handle > b->handle ? 1 : -1;
    }
    return a->device == ROW_NO_DEVICE || b->device == ROW_NO_DEVICE ? 0 : a->device - b->device;
}

static handle_node *find_node(void *const *tree, handle_node wanted)
{
    handle_node *const *const found = tfind(&wanted, tree, compare_handles);
    return found ? *found : NULL;
}

/* Gives the node that was there already, if one was. NULL on failure. */
static handle_node *insert_node(trace_builder *self, void **tree, handle_node added)
{
    handle_node *const node = malloc(sizeof *node);
    handle_node *const *found = NULL;
    if (node) {
        *node = added;
        found = tsearch(node, tree, compare_handles);
    }
    if (!found || *found != node) {
        free(node);
    }
    if (!found) {
        trace_fail(self->error, 0, "out of memory");
    }
    return found ? *found : NULL;
}

handle_node *builder_find_block(const trace_builder *self, const trace_row *row)
{
    handle_node wanted = {.handle = row->pointer, .device = row->device};
    handle_node *const block = find_node(&self->live_blocks, wanted);
    /* Failing that, the row names the device that was current, which need not be the block's. */
    wanted.device = ROW_NO_DEVICE;
    return block ? block : find_node(&self->live_blocks, wanted);
}

static bool number_stream(trace_builder *self, const trace_row *row, uint16_t *out)
{
    const handle_node stream = {.handle = row->stream,
                                .number = (uint32_t)self->result.stream_count};
    const handle_node *const known = find_node(&self->streams, stream);
    if (known) {
        *out = (uint16_t)known->number;
        return true;
    }
    if (self->result.stream_count == TRACE_MAX_STREAMS) {
        return trace_fail(self->error, row->number, "a trace may have at most %d streams",
                          TRACE_MAX_STREAMS);
    }
    *out = (uint16_t)self->result.stream_count++;
    return insert_node(self, &self->streams, stream) != NULL;
}

static bool make_room_for_event(trace_builder *self)
{
    enum {
        FIRST_CAPACITY = 1024
    };
    trace *const result = &self->result;
    if (result->event_count < self->capacity) {
        return true;
    }
    const size_t capacity = self->capacity ? 2 * self->capacity : FIRST_CAPACITY;
    trace_event *const events = realloc(result->events, capacity * sizeof *events);
    uint32_t *const slots = realloc(self->idle_slots, capacity * sizeof *slots);
    result->events = events ? events : result->events;
    self->idle_slots = slots ? slots : self->idle_slots;
    if (!events || !slots) {
        trace_fail(self->error, 0, "out of memory");
        return false;
    }
    self->capacity = capacity;
    return true;
}

static bool add_free(trace_builder *self, const handle_node *block, uint32_t row, uint16_t stream)
{
    if (!make_room_for_event(self)) {
        return false;
    }
    trace_event event = self->result.events[block->number];
    assert(!event.is_free && event.bytes <= self->live_bytes);
    event.is_free = true;
    event.row = row;
    event.stream = stream;
    self->result.events[self->result.event_count++] = event;
    self->live_bytes -= event.bytes;
    self->idle_slots[self->idle_count++] = event.slot;
    return true;
}

bool builder_free(trace_builder *self, const trace_row *row, handle_node *block)
{
    uint16_t stream = 0;
    if (!number_stream(self, row, &stream) || !add_free(self, block, row->number, stream)) {
        return false;
    }
    (void)tdelete(block, &self->live_blocks, compare_handles);
    free(block);
    return true;
}

/* The node for the row's pointer, which is then not live. NULL on failure. */
static handle_node *claim_pointer(trace_builder *self, const trace_row *row, int device)
{
    const uint32_t no_event = UINT32_MAX;
    handle_node *const block =
        insert_node(self, &self->live_blocks,
                    (handle_node){.handle = row->pointer, .device = device, .number = no_event});
    if (!block || block->number == no_event) {
        return block;
    }
    /* It was live, so the log has missed its free. */
    self->result.missing_frees++;
    const uint16_t stream = self->result.events[block->number].stream;
    return add_free(self, block, row->number, stream) ? block : NULL;
}

bool builder_allocate(trace_builder *self, const trace_row *row)
{
    trace *const result = &self->result;
    trace_event event = {.bytes = row->bytes, .row = row->number};
    if (row->device != ROW_NO_DEVICE) {
        event.device = (uint8_t)row->device;
        result->names_devices = true;
    }
    handle_node *const block = claim_pointer(self, row, event.device);
    if (!block || !number_stream(self, row, &event.stream) || !make_room_for_event(self)) {
        return false;
    }
    if (event.bytes > TRACE_MAX_LIVE_BYTES - self->live_bytes) {
        return trace_fail(self->error, row->number, "a trace may have at most 1 EiB live");
    }
    self->live_bytes += event.bytes;
    if (self->live_bytes > result->peak_live_bytes) {
        result->peak_live_bytes = self->live_bytes;
    }
    event.slot =
        self->idle_count ? self->idle_slots[--self->idle_count] : (uint32_t)result->slot_count++;
    block->number = (uint32_t)result->event_count;
    result->events[result->event_count++] = event;
    return true;
}

trace builder_finish(trace_builder *self)
{
    tdestroy(self->live_blocks, free);
    tdestroy(self->streams, free);
    free(self->idle_slots);
    return self->result;
}
