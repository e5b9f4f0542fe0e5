/* Draws a panel for each run, with a lane for each of the device's engines, over one time axis. */
#include "tools/gpubuf/bench/loops/plot.h"

#include "tools/gpubuf/svg.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum {
    LEFT = 92,
    RIGHT = LEFT + 840,
    WIDTH = RIGHT + 28,
    TOP = 44,
    HEADING = 28,
    LANE = 19,
    PANEL = HEADING + SIMULATED_ENGINES * LANE + 10,
    AXIS = 48,
    TITLE_SIZE = 17,
    LABEL_SIZE = 12,
    MOST_TICKS = 10
};

static const struct lane {
    const char *name;
    const char *colours[2]; /* in turn, so that neighbours can be told apart */
} lanes[SIMULATED_ENGINES] = {
    [SIMULATED_KERNELS] = {"kernels", {"#2f6fb7", "#5b9bdc"}},
    [SIMULATED_UPLOADS] = {"uploads", {"#d9620f", "#f09350"}},
    [SIMULATED_DOWNLOADS] = {"downloads", {"#1a7f37", "#55b36f"}},
};

void loop_record(void *recording, const simulated_work *work)
{
    loop_recording *const self = recording;
    self->work = bench_grow(self->work, self->count + 1, sizeof *work);
    self->work[self->count++] = *work;
}

static double length_of(const loop_recording *recording)
{
    return recording->result.last_end - recording->result.last_start;
}

static double x_of(double seconds, double longest)
{
    return LEFT + (RIGHT - LEFT) * seconds / longest;
}

static void draw_lane(FILE *svg, const loop_recording *recording, simulated_engine engine,
                      double longest)
{
    const double top = HEADING + (int)engine * LANE;
    const loop_result *const pass = &recording->result;
    svg_text(svg, (svg_point){LEFT - 8, top + 13}, SVG_END, LABEL_SIZE, SVG_FAINT_INK,
             lanes[engine].name);
    svg_box(svg, (svg_point){LEFT, top}, x_of(length_of(recording), longest) - LEFT, LANE - 3,
            "#eef1f4");
    size_t drawn = 0;
    for (const simulated_work *work = recording->work; work < recording->work + recording->count;
         work++) {
        const double from = x_of(fmax(work->start, pass->last_start) - pass->last_start, longest);
        const double to = x_of(fmin(work->end, pass->last_end) - pass->last_start, longest);
        if (work->engine == engine && to > from) {
            svg_box(svg, (svg_point){from, top}, to - from, LANE - 3,
                    lanes[engine].colours[drawn++ % 2]);
        }
    }
}

static void draw_panel(FILE *svg, const loop_recording *recording, double longest, double bound)
{
    char heading[128];
    (void)snprintf(heading, sizeof heading, "%s: %.1f ms", recording->name,
                   1e3 * length_of(recording));
    svg_text(svg, (svg_point){LEFT, HEADING - 7}, SVG_START, LABEL_SIZE + 2, SVG_INK, heading);
    for (simulated_engine engine = 0; engine < SIMULATED_ENGINES; engine++) {
        draw_lane(svg, recording, engine, longest);
    }
    const double x = x_of(bound, longest);
    svg_dashed_line(svg, (svg_point){x, HEADING - 3}, (svg_point){x, PANEL - 8}, SVG_INK);
}

static void draw_axis(FILE *svg, double longest)
{
    /* 1, 2 or 5 times a power of ten. */
    double step = pow(10, floor(log10(longest / MOST_TICKS)));
    for (int turn = 0; step * MOST_TICKS < longest; turn++) {
        step *= turn == 1 ? 2.5 : 2;
    }
    svg_line(svg, (svg_point){LEFT, 0}, (svg_point){RIGHT, 0}, SVG_FAINT_INK);
    for (int tick = 0; tick * step <= longest; tick++) {
        const double x = x_of(tick * step, longest);
        char number[32];
        (void)snprintf(number, sizeof number, "%g", 1e3 * tick * step);
        svg_line(svg, (svg_point){x, 0}, (svg_point){x, 5}, SVG_FAINT_INK);
        svg_text(svg, (svg_point){x, 19}, SVG_MIDDLE, LABEL_SIZE, SVG_FAINT_INK, number);
    }
    svg_text(svg, (svg_point){(LEFT + RIGHT) / 2.0, 39}, SVG_MIDDLE, LABEL_SIZE, SVG_FAINT_INK,
             "simulated milliseconds; the dashed line is the bound");
}

void loop_plot(const char *path, const char *subject, const loop_recording *recordings,
               size_t count, double bound)
{
    double longest = bound;
    for (size_t i = 0; i < count; i++) {
        longest = fmax(longest, length_of(&recordings[i]));
    }
    const int bottom = TOP + (int)count * PANEL;
    FILE *const svg = svg_open(path, WIDTH, bottom + AXIS);
    if (svg) {
        char title[192];
        (void)snprintf(title, sizeof title, "One pass of %s (simulated, not a GPU)", subject);
        svg_text(svg, (svg_point){LEFT, 30}, SVG_START, TITLE_SIZE, SVG_INK, title);
        for (size_t i = 0; i < count; i++) {
            svg_begin_shift(svg, TOP + (int)i * PANEL);
            draw_panel(svg, &recordings[i], longest, bound);
            svg_end_shift(svg);
        }
        svg_begin_shift(svg, bottom);
        draw_axis(svg, longest);
        svg_end_shift(svg);
    }
    if (!svg || !svg_close(svg)) {
        bench_abandon("cannot write %s: %s", path, strerror(errno));
    }
}
