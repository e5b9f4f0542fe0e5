/* The `timeline` flow: records actions, copies, waits, spills and memory, by the host's clock. */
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
    chrome_file file;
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
static void begin_slice(recorder *record, const char *category, const char *name, int place)
{
    const place_name where = name_place(place);
    chrome_write(
        &record->file,
        &(chrome_event){.phase = 'B', .category = category, .name = name, .place = where.text});
    nvtx_push(name);
}

static void end_slice(recorder *record, const char *category, const char *name)
{
    nvtx_pop();
    chrome_write(&record->file, &(chrome_event){.phase = 'E', .category = category, .name = name});
}

static gpubuf_status prepare_action(void *self, gpubuf_task *task)
{
    recorder *record = self;
    span *open = malloc(sizeof *open);
    if (!open) {
        return record->services->fail(GPUBUF_ERROR_SYSTEM, "no host memory for the timeline");
    }
    char text[TEXT_BYTES];
    (void)snprintf(text, sizeof text, "prepare %s", action_name(task));
    begin_slice(record, "prepare", text, task->lane->place);
    const gpubuf_status status = GPUBUF_FLOW_CALL(record->services->flow, prepare_action, task);
    end_slice(record, "prepare", text);
    if (status != GPUBUF_OK) {
        free(open);
        return status;
    }
    *open = (span){atomic_fetch_add(&record->actions, 1) + 1, nvtx_start(action_name(task))};
    task->state[record->services->layer] = open;
    const size_t bytes = describe_accesses(task, text);
    const place_name where = name_place(task->lane->place);
    chrome_write(&record->file, &(chrome_event){.phase = 'b',
                                                .category = "action",
                                                .name = action_name(task),
                                                .id = open->id,
                                                .buffer = text,
                                                .place = where.text,
                                                .bytes = &bytes});
    return GPUBUF_OK;
}

/* Comes after the upstream flow's work, so that over `sync` the span includes the kernel. */
static gpubuf_status end_span(recorder *record, const gpubuf_task *task, gpubuf_status status)
{
    span *open = task->state[record->services->layer];
    nvtx_end(open->nvtx_range);
    chrome_write(&record->file, &(chrome_event){.phase = 'e',
                                                .category = "action",
                                                .name = action_name(task),
                                                .id = open->id});
    free(open);
    return status;
}

static gpubuf_status register_action(void *self, gpubuf_task *task)
{
    recorder *record = self;
    return end_span(record, task, GPUBUF_FLOW_CALL(record->services->flow, register_action, task));
}

static gpubuf_status cancel_action(void *self, gpubuf_task *task)
{
    recorder *record = self;
    return end_span(record, task, GPUBUF_FLOW_CALL(record->services->flow, cancel_action, task));
}

static void instant(recorder *record, const char *category, const char *name,
                    const gpubuf_note *note)
{
    chrome_write(&record->file, &(chrome_event){.phase = 'i',
                                                .category = category,
                                                .name = name,
                                                .buffer = note->label,
                                                .bytes = note->bytes ? &note->bytes : NULL});
    nvtx_mark(name);
}

static void observe(void *self, const gpubuf_note *note)
{
    recorder *record = self;
    const place_name place = name_place(note->place);
    const place_name other = name_place(note->other_place);
    char name[TEXT_BYTES];
    switch (note->kind) {
    case GPUBUF_NOTE_COPY:
        (void)snprintf(name, sizeof name, "copy %s to %s", other.text, place.text);
        instant(record, "copy", name, note);
        break;
    case GPUBUF_NOTE_STREAM_WAIT:
        (void)snprintf(name, sizeof name, "stream of %s waits for %s", place.text, other.text);
        instant(record, "wait", name, note);
        break;
    case GPUBUF_NOTE_SPILL:
        (void)snprintf(name, sizeof name, "spill from %s", place.text);
        instant(record, "spill", name, note);
        break;
    case GPUBUF_NOTE_HOST_WAIT_BEGIN:
        begin_slice(record, "wait", "host waits", note->place);
        break;
    case GPUBUF_NOTE_HOST_WAIT_END:
        end_slice(record, "wait", "host waits");
        break;
    case GPUBUF_NOTE_RESERVED:
    case GPUBUF_NOTE_RESIDENT:
        (void)snprintf(name, sizeof name, "%s %s", place.text,
                       note->kind == GPUBUF_NOTE_RESERVED ? "reserved" : "resident");
        chrome_write(&record->file,
                     &(chrome_event){
                         .phase = 'C', .category = "memory", .name = name, .bytes = &note->bytes});
        break;
    }
}

static gpubuf_status init(const gpubuf_services *services, void **self)
{
    recorder *record = calloc(1, sizeof *record);
    if (!record) {
        return services->fail(GPUBUF_ERROR_SYSTEM, "no host memory for the timeline");
    }
    record->services = services;
    const gpubuf_value *path = services->option(services, "file");
    const gpubuf_status status =
        chrome_open(&record->file, services, path->keyword < 0 ? path->text : NULL);
    if (status != GPUBUF_OK) {
        free(record);
        return status;
    }
    *self = record;
    return GPUBUF_OK;
}

static void fini(void *self)
{
    recorder *record = self;
    chrome_close(&record->file);
    free(record);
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
