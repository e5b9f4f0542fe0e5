/* Words the comparison of the candidates, as text or JSON. */
#include "tools/gpubuf/text.h"
#include "tools/gpubuf/tune/tuning.h"

#include <math.h>
#include <stdlib.h>

static void write_text(FILE *out, const tuning *self, const char *ini)
{
    const char *note = measure_timing_note(&self->best->measured);
    fprintf(out, "; %zu events, peak live %s%s%s\n;\n", self->input.totals.event_count,
            text_of_size(self->input.totals.peak_live_bytes).text, *note ? "; timed " : "", note);
    fprintf(out, ";   %-24s %13s %7s %12s %11s %11s\n", "candidate", "peak reserved", "x live",
            "least limit", "warm ns/op", "cold ns/op");
    for (size_t i = 0; i < CANDIDATE_COUNT; i++) {
        const outcome *result = &self->outcomes[i];
        fprintf(out, "; %c %-24s ", result == self->best ? '*' : ' ', result->tried->name);
        if (result->measured.status != GPUBUF_OK) {
            fprintf(out, "%s\n", gpubuf_status_name(result->measured.status));
            continue;
        }
        char limit[16] = "higher";
        if (isfinite(result->least_limit)) {
            snprintf(limit, sizeof limit, "%.3f x live", result->least_limit);
        }
        fprintf(out, "%13s %7.3f %12s %11.1f %11.1f\n",
                text_of_size(result->measured.peak_reserved_bytes).text,
                measure_overhead(&result->measured, &self->input), limit,
                result->measured.ns_per_op, result->measured.cold_ns_per_op);
    }
    fprintf(out, ";\n; The best (*) as a gpubuf.ini:\n\n%s", ini);
}

char *tuning_as_text(const tuning *self, const char *ini)
{
    char *text = NULL;
    size_t length = 0;
    FILE *const out = open_memstream(&text, &length);
    if (!out) {
        return NULL;
    }
    write_text(out, self, ini);
    const bool was_written = !ferror(out);
    if (fclose(out) != 0 || !was_written) {
        free(text);
        return NULL;
    }
    return text;
}

static json_t *outcome_as_json(const outcome *result)
{
    const measurement *measured = &result->measured;
    const bool completed = measured->status == GPUBUF_OK;
    json_t *object = JSON_OBJECT_OF({"name", json_string(result->tried->name)},
                                    {"error", json_of_text(completed ? NULL : measured->failure)});
    if (completed) {
        JSON_ADD(&object, {"peak_reserved_bytes", json_of_count(measured->peak_reserved_bytes)},
                 {"least_limit_over_live", json_of_number(result->least_limit)},
                 {"ns_per_op", json_of_number(measured->ns_per_op)},
                 {"cold_ns_per_op", json_of_number(measured->cold_ns_per_op)});
    }
    return object;
}

json_t *tuning_as_json(const tuning *self, const char *ini)
{
    const backend_kind backend = self->best->measured.backend;
    json_t *outcomes = json_array();
    for (size_t i = 0; i < CANDIDATE_COUNT; i++) {
        json_append(&outcomes, outcome_as_json(&self->outcomes[i]));
    }
    return JSON_OBJECT_OF({"trace", json_of_text(self->input.name)},
                          {"has_device", json_boolean(backend != BACKEND_NONE)},
                          {"driver", json_string(backend_name(backend))},
                          {"events", json_of_count(self->input.totals.event_count)},
                          {"peak_live_bytes", json_of_count(self->input.totals.peak_live_bytes)},
                          {"candidates", outcomes}, {"best", json_string(self->best->tried->name)},
                          {"ini", json_of_text(ini)});
}
