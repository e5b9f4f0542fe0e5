/* The rows as text or JSON. Each says what it ran on, so that none can be quoted without that. */
#include "tools/gpubuf/bench/report.h"

#include "tools/gpubuf/json.h"

#include <math.h>

static const char *const machine_names[] = {
    [MACHINE_CPU] = "cpu", [MACHINE_STANDIN] = "stand-in", [MACHINE_GPU] = "gpu"};

static const char *const notices[] = {
    [MACHINE_CPU] = "No GPU: only the rows that need none ran, over host memory.",
    [MACHINE_STANDIN] = "STAND-IN DRIVER, NOT A GPU: this run tests the benchmark's code, and its "
                        "figures mean nothing.",
    [MACHINE_GPU] = NULL};

typedef struct cpu_model {
    char text[128];
} cpu_model;

static cpu_model find_cpu_model(void)
{
    cpu_model model = {"unknown CPU"};
    char line[256];
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof(line), file) &&
           sscanf(line, "model name : %127[^\n]", model.text) != 1) {
    }
    if (file) {
        (void)fclose(file);
    }
    return model;
}

/* Targets are for the full sizes, on real hardware. */
static const char *outcome(const bench_session *session, const bench_verdict *verdict)
{
    if (session->quick || verdict->target == 0) {
        return "not judged";
    }
    const bool met =
        verdict->at_most ? verdict->value <= verdict->target : verdict->value >= verdict->target;
    return met ? "met" : "missed";
}

static size_t figure_count(const bench_row *row)
{
    size_t count = 0;
    while (count < COUNT_OF(row->figures) && row->figures[count].name) {
        count++;
    }
    return count;
}

static size_t verdict_count(const bench_row *row)
{
    size_t count = 0;
    while (!row->not_run[0] && count < COUNT_OF(row->verdicts) && row->verdicts[count].measure) {
        count++;
    }
    return count;
}

static void print_row(const bench_session *session, const bench_row *row)
{
    if (row->not_run[0]) {
        printf("\n%s: %s\n  not run: %s\n", row->id, row->subject, row->not_run);
        return;
    }
    printf("\n%s: %s [%s]\n", row->id, row->subject, machine_names[session->machine]);
    for (size_t i = 0; i < figure_count(row); i++) {
        const bench_figure *figure = &row->figures[i];
        if (!isfinite(figure->median)) {
            printf("  %-32s %10s\n", figure->name, "none");
            continue;
        }
        printf("  %-32s %10.4g %s", figure->name, figure->median, row->unit);
        if (figure->low < figure->high) {
            printf("  (%.4g to %.4g)", figure->low, figure->high);
        }
        printf("\n");
    }
    for (size_t i = 0; i < verdict_count(row); i++) {
        const bench_verdict *verdict = &row->verdicts[i];
        printf("  => %.3g %s", verdict->value, verdict->measure);
        if (verdict->target != 0) {
            printf("; target at %s %.3g: %s", verdict->at_most ? "most" : "least", verdict->target,
                   outcome(session, verdict));
        }
        printf("\n");
    }
}

void report_text(const bench_session *session, const char *gpu_name)
{
    printf("gpubuf %s on %s, %zu CPUs%s%s\n", gpubuf_version(), find_cpu_model().text, bench_cpus(),
           gpu_name ? ", " : "", gpu_name ? gpu_name : "");
    printf("Medians of %zu interleaved rounds (lowest to highest), all verified.\n",
           session->rounds);
    if (notices[session->machine]) {
        printf("%s\n", notices[session->machine]);
    }
    for (size_t i = 0; i < session->row_count; i++) {
        print_row(session, &session->rows[i]);
    }
}

static void write_verdict(json_writer *json, const bench_session *session,
                          const bench_verdict *verdict)
{
    json_begin_object(json, NULL);
    json_string(json, "measure", verdict->measure);
    json_number(json, "value", verdict->value);
    if (verdict->target != 0) {
        json_number(json, verdict->at_most ? "at_most" : "at_least", verdict->target);
    }
    json_string(json, "outcome", outcome(session, verdict));
    json_end_object(json);
}

static void write_row(json_writer *json, const bench_session *session, const bench_row *row)
{
    json_begin_object(json, NULL);
    json_string(json, "id", row->id);
    json_string(json, "subject", row->subject);
    json_string(json, "ran_on", row->not_run[0] ? NULL : machine_names[session->machine]);
    json_string(json, "not_run", row->not_run[0] ? row->not_run : NULL);
    json_string(json, "unit", row->unit);
    json_begin_array(json, "figures");
    for (size_t i = 0; i < figure_count(row); i++) {
        json_begin_object(json, NULL);
        json_string(json, "name", row->figures[i].name);
        json_number(json, "median", row->figures[i].median);
        json_number(json, "low", row->figures[i].low);
        json_number(json, "high", row->figures[i].high);
        json_end_object(json);
    }
    json_end_array(json);
    json_begin_array(json, "targets");
    for (size_t i = 0; i < verdict_count(row); i++) {
        write_verdict(json, session, &row->verdicts[i]);
    }
    json_end_array(json);
    json_end_object(json);
}

void report_json(const bench_session *session, const char *gpu_name)
{
    json_writer json = {.file = stdout};
    json_begin_object(&json, NULL);
    json_string(&json, "version", gpubuf_version());
    json_string(&json, "ran_on", machine_names[session->machine]);
    json_string(&json, "notice", notices[session->machine]);
    json_string(&json, "gpu", gpu_name);
    json_string(&json, "cpu", find_cpu_model().text);
    json_count(&json, "cpus", bench_cpus());
    json_bool(&json, "quick", session->quick);
    json_count(&json, "rounds", session->rounds);
    json_begin_array(&json, "rows");
    for (size_t i = 0; i < session->row_count; i++) {
        write_row(&json, session, &session->rows[i]);
    }
    json_end_array(&json);
    json_end_object(&json);
}
