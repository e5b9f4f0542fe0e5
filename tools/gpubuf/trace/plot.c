/* Draws live and reserved memory over the events of a trace. */
#include "tools/gpubuf/trace/plot.h"

#include "tools/gpubuf/svg.h"
#include "tools/gpubuf/text.h"

#include <math.h>
#include <string.h>

enum {
    LEFT = 96,
    TOP = 76,
    RIGHT = LEFT + MEASURE_COLUMNS,
    BOTTOM = 420,
    WIDTH = RIGHT + 36,
    HEIGHT = BOTTOM + 56,
    TITLE_SIZE = 17,
    LABEL_SIZE = 12,
    MOST_TICKS = 8,
};

#define LEAST_LIVE_COLOUR "#4c8fd6"
#define MOST_LIVE_COLOUR "#a9cdf2"
#define RESERVED_COLOUR "#d9620f"

typedef struct chart {
    FILE *svg;
    double events, bytes; /* at the far end of each axis */
} chart;

static svg_point place(const chart *self, double event, double bytes)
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
        const svg_point at = place(self, 0, tick * byte_step);
        svg_line(self->svg, at, (svg_point){RIGHT, at.y}, SVG_GRID);
        label(self, (svg_point){LEFT - 8, at.y + 4}, SVG_END,
              text_of_size((uint64_t)(tick * byte_step)).text);
    }
    const double event_step = round_step(self->events);
    for (int tick = 0; tick * event_step <= self->events; tick++) {
        const svg_point at = place(self, tick * event_step, 0);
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
    svg_point points[2 * MEASURE_COLUMNS + 2] = {place(self, 0, 0)};
    size_t count = 1;
    double begin = 0;
    for (size_t i = 0; i < history->count; i++) {
        const struct memory_column *column = &history->columns[i];
        const uint64_t values[] = {column->most_live, column->least_live, column->reserved};
        points[count++] = place(self, begin, (double)values[which]);
        begin = (double)column->end;
        points[count++] = place(self, begin, (double)values[which]);
    }
    if (which == RESERVED) {
        svg_polyline(self->svg, points, count, colour);
    } else {
        points[count++] = place(self, begin, 0);
        svg_polygon(self->svg, points, count, colour);
    }
}

static void draw_key(const chart *self, double x, const char *colour, const char *text)
{
    svg_box(self->svg, (svg_point){x, TOP - 28}, LABEL_SIZE, LABEL_SIZE, colour);
    svg_text(self->svg, (svg_point){x + 18, TOP - 18}, SVG_START, LABEL_SIZE, SVG_INK, text);
}

static void draw_heading(const chart *self, const char *title, const trace *played,
                         const measurement *result)
{
    const char *slash = strrchr(title, '/');
    svg_text(self->svg, (svg_point){LEFT, 30}, SVG_START, TITLE_SIZE, SVG_INK,
             slash ? slash + 1 : title);
    char text[96];
    snprintf(text, sizeof text, "reserved: peak %s, %.3f x live",
             text_of_size(result->peak_reserved_bytes).text, measure_overhead(result, played));
    draw_key(self, LEFT, RESERVED_COLOUR, text);
    snprintf(text, sizeof text, "live, highest: peak %s",
             text_of_size(played->peak_live_bytes).text);
    draw_key(self, LEFT + 290, MOST_LIVE_COLOUR, text);
    draw_key(self, LEFT + 520, LEAST_LIVE_COLOUR, "live, lowest");
    if (result->status != GPUBUF_OK) {
        svg_text(self->svg, (svg_point){RIGHT, TOP - 18}, SVG_END, LABEL_SIZE, RESERVED_COLOUR,
                 "the replay failed");
    }
}

bool plot_memory(const char *path, const char *title, const trace *played,
                 const measurement *result, const memory_history *history)
{
    const double headroom = 1.04;
    const double peak = fmax((double)result->peak_reserved_bytes, (double)played->peak_live_bytes);
    const chart self = {
        .svg = svg_open(path, WIDTH, HEIGHT),
        .events = fmax(1, (double)played->event_count),
        .bytes = fmax(1, peak) * headroom,
    };
    if (!self.svg) {
        return false;
    }
    draw_heading(&self, title, played, result);
    draw_axes(&self);
    draw_series(&self, history, MOST_LIVE, MOST_LIVE_COLOUR);
    draw_series(&self, history, LEAST_LIVE, LEAST_LIVE_COLOUR);
    draw_series(&self, history, RESERVED, RESERVED_COLOUR);
    return svg_close(self.svg);
}
