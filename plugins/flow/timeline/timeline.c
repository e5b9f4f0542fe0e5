/*
 * The `timeline` flow: passes every action to its upstream, and records it with the copies, waits,
 * spills and memory that the core and the flows beneath report as notes. Times are the host's.
 *
 *     slices    |prepare a|     |prepare b: |host waits| |     nested, on the thread's track
 *     spans               |-- a --|                      |-- b --|     from prepare to register
 *     instants     ^ copy           ^ spill
 *
 * Each goes to a file (chrome.c) and to a profiler, if one is attached (nvtx.c). The name is that
 * of the picture: this flow has nothing to do with the core's timelines of streams.
 */
#include "common/region.h"
#include "plugins/flow/timeline/chrome.h"
#include "plugins/flow/timeline/nvtx.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TEXT_BYTES = 256,
    PLACE_BYTES = 24,
};

typedef struct recorder {
    const gpubuf_services *services;
    record_file file;
    atomic_uint_fast64_t actions;
} recorder;

/* An open action's span. */
typedef struct span {
    uint64_t id, nvtx_range;
} span;

typedef struct place_name {
    char text[PLACE_BYTES];
} place_name;

static place_name name_place(int place)
{
    place_name name = {"host"};
    if (place != GPUBUF_HOST) {
        (void)snprintf(name.text, sizeof name.text, "device %d", place);
    }
    return name;
}

static const char *action_name(const gpubuf_task *task)
{
    return task->label && *task->label ? task->label : "action";
}

/* The labels of the task's buffers, as many as fit; returns the bytes that it declares. */
static size_t describe_accesses(const gpubuf_task *task, char labels[TEXT_BYTES])
{
    size_t bytes = 0;
    labels[0] = '\0';
    for (size_t i = 0; i < task->count; i++) {
        const char *label = task->accesses[i].storage->label;
        const size_t used = strlen(labels);
        (void)snprintf(labels + used, TEXT_BYTES - used, "%s%s", used && *label ? ", " : "", label);
        bytes += region_size(&task->accesses[i].region);
    }
    return bytes;
}

/* A slice on this thread's track. Slices nest. */
static void begin_slice(recorder *recording, const char *category, const char *name, int place)
{
    const place_name where = name_place(place);
    chrome_write(
        &recording->file,
        &(chrome_event){.phase = 'B', .category = category, .name = name, .place = where.text});
    nvtx_push(name);
}

static void end_slice(recorder *recording, const char *category, const char *name)
{
    nvtx_pop();
    chrome_write(&recording->file,
                 &(chrome_event){.phase = 'E', .category = category, .name = name});
}

static gpubuf_status prepare_action(void *self, gpubuf_task *task)
{
    recorder *recording = self;
    span *open = malloc(sizeof *open);
    if (!open) {
        return recording->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory for the timeline");
    }
    char text[TEXT_BYTES];
    (void)snprintf(text, sizeof text, "prepare %s", action_name(task));
    begin_slice(recording, "prepare", text, task->lane->place);
    const gpubuf_status status = GPUBUF_FLOW_CALL(recording->services->flow, prepare_action, task);
    end_slice(recording, "prepare", text);
    if (status != GPUBUF_OK) {
        free(open);
        return status;
    }
    *open = (span){atomic_fetch_add(&recording->actions, 1) + 1, nvtx_start(action_name(task))};
    task->state[recording->services->layer] = open;
    const size_t bytes = describe_accesses(task, text);
    const place_name where = name_place(task->lane->place);
    chrome_write(&recording->file, &(chrome_event){.phase = 'b',
                                                   .category = "action",
                                                   .name = action_name(task),
                                                   .id = open->id,
                                                   .buffer = text,
                                                   .place = where.text,
                                                   .bytes = &bytes});
    return GPUBUF_OK;
}

/* Comes after the upstream flow's work, so that over `sync` the span includes the kernel. */
static gpubuf_status end_span(recorder *recording, const gpubuf_task *task, gpubuf_status status)
{
    span *open = task->state[recording->services->layer];
    nvtx_end(open->nvtx_range);
    chrome_write(&recording->file, &(chrome_event){.phase = 'e',
                                                   .category = "action",
                                                   .name = action_name(task),
                                                   .id = open->id});
    free(open);
    return status;
}

static gpubuf_status register_action(void *self, gpubuf_task *task)
{
    recorder *recording = self;
    return end_span(recording, task,
                    GPUBUF_FLOW_CALL(recording->services->flow, register_action, task));
}

static gpubuf_status cancel_action(void *self, gpubuf_task *task)
{
    recorder *recording = self;
    return end_span(recording, task,
                    GPUBUF_FLOW_CALL(recording->services->flow, cancel_action, task));
}

static void instant(recorder *recording, const char *category, const char *name,
                    const gpubuf_note *note)
{
    chrome_write(&recording->file, &(chrome_event){.phase = 'i',
                                                   .category = category,
                                                   .name = name,
                                                   .buffer = note->label,
                                                   .bytes = note->bytes ? &note->bytes : NULL});
    nvtx_mark(name);
}

static void observe(void *self, const gpubuf_note *note)
{
    recorder *recording = self;
    const place_name place = name_place(note->place);
    const place_name other = name_place(note->other_place);
    char name[TEXT_BYTES];
    switch (note->kind) {
    case GPUBUF_NOTE_COPY:
        (void)snprintf(name, sizeof name, "copy %s to %s", other.text, place.text);
        instant(recording, "copy", name, note);
        break;
    case GPUBUF_NOTE_STREAM_WAIT:
        (void)snprintf(name, sizeof name, "stream of %s waits for %s", place.text, other.text);
        instant(recording, "wait", name, note);
        break;
    case GPUBUF_NOTE_SPILL:
        (void)snprintf(name, sizeof name, "spill from %s", place.text);
        instant(recording, "spill", name, note);
        break;
    case GPUBUF_NOTE_FETCHED_AHEAD:
        instant(recording, "guess", "fetched ahead", note);
        break;
    case GPUBUF_NOTE_FETCH_USED:
        instant(recording, "guess", "fetch used", note);
        break;
    case GPUBUF_NOTE_FETCH_WASTED:
        instant(recording, "guess", "fetch wasted", note);
        break;
    case GPUBUF_NOTE_HOST_WAIT_BEGIN:
        begin_slice(recording, "wait", "host waits", note->place);
        break;
    case GPUBUF_NOTE_HOST_WAIT_END:
        end_slice(recording, "wait", "host waits");
        break;
    case GPUBUF_NOTE_RESERVED:
    case GPUBUF_NOTE_RESIDENT:
        (void)snprintf(name, sizeof name, "%s %s", place.text,
                       note->kind == GPUBUF_NOTE_RESERVED ? "reserved" : "resident");
        chrome_write(&recording->file,
                     &(chrome_event){
                         .phase = 'C', .category = "memory", .name = name, .bytes = &note->bytes});
        break;
    }
}

static gpubuf_status init(const gpubuf_services *services, void **self)
{
    recorder *recording = calloc(1, sizeof *recording);
    if (!recording) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "no host memory for the timeline");
    }
    recording->services = services;
    const gpubuf_value *path = services->option(services, "file");
    const bool is_none = path->keyword >= 0;
    const gpubuf_status status =
        is_none ? GPUBUF_OK : record_file_open(&recording->file, services, &chrome_format, path);
    if (status != GPUBUF_OK) {
        free(recording);
        return status;
    }
    *self = recording;
    return GPUBUF_OK;
}

static void fini(void *self)
{
    recorder *recording = self;
    record_file_close(&recording->file);
    free(recording);
}

const gpubuf_flow *gpubuf_flow_entry(void)
{
    static const gpubuf_option options[] = {
        {.key = "file",
         .type = GPUBUF_OPTION_OUTPUT,
         .default_value = "gpubuf-timeline-%p.json",
         .keywords = "none",
         .help = "The Chrome trace to write, with %p for the process id; none for NVTX alone."},
        {0},
    };
    static const gpubuf_flow table = {
        .plugin = {.abi_major = GPUBUF_ABI_MAJOR,
                   .size = sizeof(gpubuf_flow),
                   .name = "timeline",
                   .help = "Records actions, copies, waits and memory for Perfetto and Nsight.",
                   .upstream = "async",
                   .options = options,
                   .init = init,
                   .fini = fini},
        .prepare_action = prepare_action,
        .register_action = register_action,
        .cancel_action = cancel_action,
        .observe = observe,
    };
    return &table;
}
