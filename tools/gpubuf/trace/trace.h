/*
 * A trace is a log of a program's allocations and frees; docs/traces.md gives the format. This
 * folder reads one into a list of events, plays it, and measures and plots what that costs.
 *
 *     file ─> lines.c ─> rows.c ─> header.c, cells.c, trace.c ─> builder.c ─> events ─> player.c
 *
 *     row                        event
 *     allocate,0x7f00,100,0x9    100 bytes into slot 0, on stream 0
 *     allocate,0x7f80,200,0x5    200 bytes into slot 1, on stream 1
 *     free,0x7f00,100,0x9        free slot 0, on stream 0
 *
 * A *slot* is a small number that stands for a block while it is live, and is used again
 * afterwards, so that playing needs only an array. A *pass* plays all the events once.
 */
#ifndef TOOLS_GPUBUF_TRACE_TRACE_H
#define TOOLS_GPUBUF_TRACE_TRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TRACE_MAX_ROWS = 50000000,
    TRACE_MAX_ROW_BYTES = 65536,
    TRACE_MAX_TITLE_ROWS = 1000,
    TRACE_MAX_STREAMS = 4096,
    TRACE_MAX_DEVICES = 256,
    TRACE_ERROR_BYTES = 512,
};

#define TRACE_MAX_TEXT_BYTES (UINT64_C(4) << 30)
#define TRACE_MAX_LIVE_BYTES (UINT64_C(1) << 60)

typedef struct trace_event {
    uint64_t bytes;  /* of a free too */
    uint32_t row;    /* in the file, from 1 */
    uint32_t slot;   /* names the block while it is live; below `slot_count` */
    uint16_t stream; /* from 0, in order of appearance */
    uint8_t device;  /* as in the file; 0 where that gives none */
    bool is_free;
} trace_event;

static inline uint64_t trace_live_after(const trace_event *event, uint64_t live_before)
{
    return event->is_free ? live_before - event->bytes : live_before + event->bytes;
}

/* Every free is of a live block. Some blocks may be live at the end. */
typedef struct trace {
    trace_event *events;
    size_t event_count;
    size_t slot_count;
    size_t stream_count;
    uint64_t peak_live_bytes;
    size_t failed_allocations;     /* rows left out */
    size_t unknown_frees;          /* rows left out */
    size_t missing_frees;          /* events added, where a live pointer was allocated again */
    bool names_devices;            /* the file gives some allocation's device */
    uint32_t first_odd_device_row; /* 0, or the first whose Device is not a device's number */
    uint32_t cut_row;              /* 0, or the last row, left out since the file ends inside it */
} trace;

/* Why a trace was refused. It names the row, but not the file. */
typedef struct trace_error {
    char text[TRACE_ERROR_BYTES];
} trace_error;

/* Reads a file, plain or gzip; "-" is standard input. On failure there is nothing to free. */
bool trace_read(const char *path, trace *out, trace_error *error);

/* Likewise from a descriptor, which it closes. */
bool trace_read_descriptor(int descriptor, trace *out, trace_error *error);

void trace_free(trace *self);

#endif
