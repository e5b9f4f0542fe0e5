/* Reads the given traces or the installed samples, or generates one. */
#include "tools/gpubuf/bench/inputs.h"

#include "tools/gpubuf/trace/input.h"

#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LAYERS = 64,
    EVENTS_IN_A_LAYER = 6,
    SCRATCH_SLOT = LAYERS
};

/* Takes over the events. Each device's are a trace of their own, played on the default device. */
static void add_trace(bench_session *session, const char *path, device_trace *part,
                      bool is_one_of_many)
{
    session->traces =
        bench_grow(session->traces, session->trace_count + 1, sizeof *session->traces);
    named_trace *added = &session->traces[session->trace_count++];
    const char *name = basename(path);
    const char *ending = strstr(name, ".csv");
    const int length = (int)(ending ? (size_t)(ending - name) : strlen(name));
    if (is_one_of_many) {
        (void)snprintf(added->name, sizeof added->name, "device %d of %.*s", part->device, length,
                       name);
    } else {
        (void)snprintf(added->name, sizeof added->name, "%.*s", length, name);
    }
    added->events = part->trace;
    part->trace = (trace){0};
}

static void read_files(bench_session *session, const char *const *paths, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        trace_input input;
        if (!input_read(session->arguments, paths[i], &input)) {
            _exit(EXIT_FAILURE);
        }
        if (input.totals.peak_live_bytes == 0) {
            bench_abandon("%s: the trace allocates nothing", paths[i]);
        }
        for (device_trace *part = input.devices; part < input.devices + input.device_count;
             part++) {
            if (part->trace.peak_live_bytes > 0) {
                add_trace(session, paths[i], part, input.device_count > 1);
            }
        }
        input_free(&input);
    }
}

/* They are found from the program's own place, so that an install can be moved. */
static bool read_samples(bench_session *session)
{
    static const char samples[] = "/../share/gpubuf/traces/*.csv*";
    char folder[PATH_MAX] = "";
    if (readlink("/proc/self/exe", folder, PATH_MAX - 1) < 0) {
        return false;
    }
    char pattern[sizeof(folder) + sizeof(samples)];
    (void)snprintf(pattern, sizeof(pattern), "%.*s%s", (int)(strrchr(folder, '/') - folder), folder,
                   samples);
    glob_t found;
    const bool any = glob(pattern, 0, NULL, &found) == 0;
    if (any) {
        read_files(session, (const char *const *)found.gl_pathv, found.gl_pathc);
    }
    globfree(&found);
    return any;
}

typedef struct generator {
    trace *made;
    uint64_t seed, live;
    uint64_t sizes[LAYERS + 1]; /* by slot; zero while it is free */
} generator;

/* Frees the slot's block if it has one, and otherwise allocates one of up to `most` bytes. */
static void allocate_or_free(generator *self, uint32_t slot, uint64_t most)
{
    const bool is_free = self->sizes[slot] != 0;
    const uint64_t scale = most >> bench_random(&self->seed) % 12;
    const uint64_t bytes = is_free ? self->sizes[slot] : 1 + bench_random(&self->seed) % scale;
    self->sizes[slot] = is_free ? 0 : bytes;
    self->live = is_free ? self->live - bytes : self->live + bytes;
    trace *made = self->made;
    made->peak_live_bytes = max_size(made->peak_live_bytes, self->live);
    made->events[made->event_count++] =
        (trace_event){.bytes = bytes, .slot = slot, .is_free = is_free};
}

/* Like training: each step keeps a block a layer, frees them backwards, and uses scratch. */
static void generate(bench_session *session)
{
    const size_t steps = session->quick ? 4 : 100;
    const uint64_t most = session->quick ? 16 * MIB : 256 * MIB;
    session->traces = bench_calloc(1, sizeof(*session->traces));
    session->trace_count = 1;
    *session->traces = (named_trace){
        "a generated trace",
        {.events = bench_calloc(steps * LAYERS * EVENTS_IN_A_LAYER, sizeof(trace_event)),
         .slot_count = LAYERS + 1,
         .stream_count = 1}};
    generator self = {.made = &session->traces->events};
    for (size_t i = 0; i < steps * 2 * LAYERS; i++) {
        const uint32_t layer = i % LAYERS;
        allocate_or_free(&self, SCRATCH_SLOT, most);
        allocate_or_free(&self, i / LAYERS % 2 ? LAYERS - 1 - layer : layer, most);
        allocate_or_free(&self, SCRATCH_SLOT, most);
    }
}

void inputs_load(bench_session *session)
{
    const cli_arguments *arguments = session->arguments;
    if (arguments->operand_count) {
        read_files(session, arguments->operands, arguments->operand_count);
    } else if (session->quick || !read_samples(session)) {
        generate(session);
    }
}

void inputs_free(bench_session *session)
{
    for (size_t i = 0; i < session->trace_count; i++) {
        trace_free(&session->traces[i].events);
    }
    free(session->traces);
}
