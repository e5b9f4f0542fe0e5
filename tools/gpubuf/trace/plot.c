/* Draws the memory of a replay: for each device a heading, a key, and a chart beneath them. */
#include "tools/gpubuf/trace/plot.h"

#include "common/compiler.h"
#include "tools/gpubuf/svg.h"
#include "tools/gpubuf/text.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

enum {
    LEFT = 96,
    TOP = 96,
    RIGHT = LEFT + MEASURE_COLUMNS,
    BOTTOM = 440,
    WIDTH = RIGHT + 36,
    PANEL_HEIGHT = BOTTOM + 56,
    TITLE_SIZE = 17,
    LABEL_SIZE = 12,
    MOST_TICKS = 8,
    REQUEST_WIDTH = 8,
};

#define LEAST_LIVE_COLOUR "#4c8fd6"
#define MOST_LIVE_COLOUR "#a9cdf2"
#define UNPLAYED_COLOUR "#e4e7eb"
#define RESERVED_COLOUR "#d9620f"
#define LIMIT_COLOUR SVG_INK
#define REQUEST_COLOUR "#c4162a"

typedef struct chart {
    FILE *svg;
    double events, bytes; /* at the far end of each axis */
} chart;

static svg_point point_at(const chart *self, double event, double bytes)
{
    return (svg_point){LEFT + (RIGHT - LEFT) * event / self->events,
                       BOTTOM - (BOTTOM - TOP) * bytes / self->bytes};
}

static void label(const chart *self, svg_point at, svg_anchor anchor, const char *text)
{
    svg_text(self->svg, at, anchor, LABEL_SIZE, SVG_FAINT_INK, text);
}

/* 1, 2 or 5 times a power of ten. */
static double round_step(double range)
{
    const double least = fmax(1, range / MOST_TICKS);
    const double power = pow(10, floor(log10(least)));
    const double leading = least / power;
    if (leading > 2) {
        return power * (leading > 5 ? 10 : 5);
    }
    return power * ceil(leading);
}

static void draw_axes(const chart *self)
{
    const double byte_step = exp2(ceil(log2(fmax(1, self->bytes / MOST_TICKS))));
    for (int tick = 0; tick * byte_step <= self->bytes; tick++) {
        const svg_point at = point_at(self, 0, tick * byte_step);
        svg_line(self->svg, at, (svg_point){RIGHT, at.y}, SVG_GRID);
        label(self, (svg_point){LEFT - 8, at.y + 4}, SVG_END,
              text_of_size((uint64_t)(tick * byte_step)).text);
    }
    const double event_step = round_step(self->events);
    for (int tick = 0; tick * event_step <= self->events; tick++) {
        const svg_point at = point_at(self, tick * event_step, 0);
        char number[32];
        snprintf(number, sizeof number, "%.0f", tick * event_step);
        svg_line(self->svg, at, (svg_point){at.x, BOTTOM + 5}, SVG_FAINT_INK);
        label(self, (svg_point){at.x, BOTTOM + 20}, SVG_MIDDLE, number);
    }
    label(self, (svg_point){(LEFT + RIGHT) / 2.0, BOTTOM + 42}, SVG_MIDDLE,
          "allocations and frees, first pass");
}

typedef enum series {
    MOST_LIVE,
    LEAST_LIVE,
    RESERVED
} series;

static void draw_series(const chart *self, const memory_history *history, series which,
                        const char *colour)
{
    svg_point points[2 * MEASURE_COLUMNS + 2] = {point_at(self, 0, 0)};
    size_t count = 1;
    double begin = 0;
    for (size_t i = 0; i < history->count; i++) {
        const struct memory_column *column = &history->columns[i];
        const uint64_t values[] = {column->most_live, column->least_live, column->reserved};
        points[count++] = point_at(self, begin, (double)values[which]);
        begin = (double)column->end;
        points[count++] = point_at(self, begin, (double)values[which]);
    }
    if (which == RESERVED) {
        svg_polyline(self->svg, points, count, colour);
    } else {
        points[count++] = point_at(self, begin, 0);
        svg_polygon(self->svg, points, count, colour);
    }
}

/* `line` is 0 or 1. */
__attribute__((format(printf, 5, 6))) static void
draw_key(const chart *self, int line, double x, const char *colour, const char *format, ...)
{
    char text[160];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    const double y = 48 + 20 * line;
    svg_box(self->svg, (svg_point){LEFT + x, y}, LABEL_SIZE, LABEL_SIZE, colour);
    svg_text(self->svg, (svg_point){LEFT + x + 18, y + 10}, SVG_START, LABEL_SIZE, SVG_INK, text);
}

static void draw_heading(const chart *self, const char *title, const trace *played,
                         const device_measurement *result)
{
    const double live = (double)played->peak_live_bytes;
    svg_text(self->svg, (svg_point){LEFT, 30}, SVG_START, TITLE_SIZE, SVG_INK, title);
    if (result->status == GPUBUF_OK) {
        draw_key(self, 0, 0, RESERVED_COLOUR, "reserved: peak %s, %.3f x live",
                 text_of_size(result->peak_reserved_bytes).text,
                 live > 0 ? (double)result->peak_reserved_bytes / live : 1);
    } else {
        draw_key(self, 0, 0, RESERVED_COLOUR, "reserved: peak %s",
                 text_of_size(result->peak_reserved_bytes).text);
    }
    draw_key(self, 0, 290, MOST_LIVE_COLOUR, "live, highest: peak %s%s",
             text_of_size(played->peak_live_bytes).text,
             result->status == GPUBUF_OK ? "" : " in the whole trace");
    draw_key(self, 0, 600, LEAST_LIVE_COLOUR, "live, lowest");
}

/* The most that could be reserved: the limit, or the device's size if that is less. */
static size_t ceiling_of(const device_measurement *result)
{
    return min_size(result->limit, result->total_bytes);
}

static void draw_ceiling(const chart *self, const device_measurement *result)
{
    const size_t ceiling = ceiling_of(result);
    if ((double)ceiling > self->bytes) {
        return;
    }
    const svg_point left = point_at(self, 0, (double)ceiling);
    svg_dashed_line(self->svg, left, (svg_point){RIGHT, left.y}, LIMIT_COLOUR);
    draw_key(self, 1, 0, LIMIT_COLOUR, "%s: %s",
             ceiling == result->limit ? "device_limit" : "limit, the device's size",
             text_of_size(ceiling).text);
}

static uint64_t live_before(const trace *played, size_t event)
{
    uint64_t live = 0;
    for (const trace_event *at = played->events; at < played->events + event; at++) {
        live = trace_live_after(at, live);
    }
    return live;
}

/* The highest live memory in each column of pixels, whether the replay got there or not. */
static void draw_whole_trace(const chart *self, const trace *played)
{
    const size_t columns = min_size(played->event_count, MEASURE_COLUMNS);
    svg_point points[2 * MEASURE_COLUMNS + 2] = {point_at(self, 0, 0)};
    size_t count = 1;
    size_t next = 0;
    uint64_t live = 0;
    for (size_t column = 1; column <= columns; column++) {
        const size_t first = next;
        uint64_t most = live;
        for (; next < played->event_count * column / columns; next++) {
            live = trace_live_after(&played->events[next], live);
            most = max_size(most, live);
        }
        points[count++] = point_at(self, (double)first, (double)most);
        points[count++] = point_at(self, (double)next, (double)most);
    }
    points[count++] = point_at(self, (double)next, 0);
    svg_polygon(self->svg, points, count, UNPLAYED_COLOUR);
    draw_key(self, 0, 720, UNPLAYED_COLOUR, "live, not played");
}

/* The request that failed, as a bar that stands on the memory then live. */
static void draw_request(const chart *self, const trace *played, const device_measurement *result)
{
    const trace_event *const event = &played->events[result->failed_event];
    const uint64_t live = live_before(played, result->failed_event);
    const double x = (double)result->failed_event;
    const svg_point foot = point_at(self, x, (double)live);
    const svg_point top = point_at(self, x, (double)(live + event->bytes));
    const double least_height = 3; /* so that a small request shows */
    const double height = fmax(foot.y - top.y, least_height);
    svg_line(self->svg, foot, (svg_point){foot.x, BOTTOM}, REQUEST_COLOUR);
    svg_box(self->svg, (svg_point){foot.x, foot.y - height}, REQUEST_WIDTH, height, REQUEST_COLOUR);
    draw_key(self, 1, 290, REQUEST_COLOUR,
             "the replay failed at row %" PRIu32 ", pass %zu: %s %s with %s live", event->row,
             result->failed_pass + 1, event->is_free ? "a free of" : "a request for",
             text_of_size(event->bytes).text, text_of_size(live).text);
}

/* After a failure, the chart reaches the limit and the request. */
static double highest_bytes(const trace *played, const device_measurement *result)
{
    const uint64_t peak = max_size(result->peak_reserved_bytes, played->peak_live_bytes);
    if (result->status == GPUBUF_OK) {
        return (double)peak;
    }
    const uint64_t asked =
        live_before(played, result->failed_event) + played->events[result->failed_event].bytes;
    return (double)max_size(max_size(peak, asked), ceiling_of(result));
}

static void draw_panel(FILE *svg, const char *title, const trace *played,
                       const device_measurement *result)
{
    const double margin = 1.04;
    const chart self = {.svg = svg,
                        .events = fmax(1, (double)played->event_count),
                        .bytes = fmax(1, highest_bytes(played, result)) * margin};
    draw_heading(&self, title, played, result);
    draw_axes(&self);
    if (result->status != GPUBUF_OK && result->failed_pass == 0) {
        draw_whole_trace(&self, played);
    }
    draw_series(&self, &result->history, MOST_LIVE, MOST_LIVE_COLOUR);
    draw_series(&self, &result->history, LEAST_LIVE, LEAST_LIVE_COLOUR);
    draw_series(&self, &result->history, RESERVED, RESERVED_COLOUR);
    draw_ceiling(&self, result);
    if (result->status != GPUBUF_OK) {
        draw_request(&self, played, result);
    }
}

bool plot_memory(const char *path, const trace_input *input, const device_measurement *devices)
{
    FILE *const svg = svg_open(path, WIDTH, PANEL_HEIGHT * (int)input->device_count);
    if (!svg) {
        return false;
    }
    if (input->device_count == 1) {
        draw_panel(svg, basename(input->name), &input->devices[0].trace, devices);
        return svg_close(svg);
    }
    for (size_t i = 0; i < input->device_count; i++) {
        char title[NAME_MAX + sizeof ", device 255"];
        (void)snprintf(title, sizeof title, "%s, device %d", basename(input->name),
                       input->devices[i].device);
        svg_begin_shift(svg, PANEL_HEIGHT * (int)i);
        draw_panel(svg, title, &input->devices[i].trace, &devices[i]);
        svg_end_shift(svg);
    }
    return svg_close(svg);
}
