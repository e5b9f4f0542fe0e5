/* libFuzzer target: the trace reader. */
#include "tools/gpubuf/trace/trace.h"

#include "tests/fuzz/target.h"
#include "tests/strategy/trace/from_memory.h"

#include <stdlib.h>

const char fuzz_corpus[] = TOP_SRCDIR "/tests/fuzz/trace";

static void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

/* What the player relies on. */
static void check_events(const trace *read)
{
    const trace_event **live = calloc(read->slot_count + 1, sizeof *live);
    uint64_t bytes = 0;
    uint64_t peak = 0;
    require(live);
    for (size_t i = 0; i < read->event_count; i++) {
        const trace_event *event = &read->events[i];
        require(event->slot < read->slot_count && event->stream < read->stream_count);
        const trace_event *holder = live[event->slot];
        require(event->is_free
                    ? holder && holder->bytes == event->bytes && holder->device == event->device
                    : !holder);
        live[event->slot] = event->is_free ? NULL : event;
        bytes = event->is_free ? bytes - event->bytes : bytes + event->bytes;
        peak = bytes > peak ? bytes : peak;
    }
    require(peak == read->peak_live_bytes);
    free(live);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    trace read;
    trace_error error;
    if (trace_from_memory(data, size, &read, &error)) {
        check_events(&read);
        trace_free(&read);
        return 0;
    }
    require(error.text[0]);
    for (const char *at = error.text; *at; at++) {
        require(*at >= ' ' && *at <= '~');
    }
    return 0;
}
