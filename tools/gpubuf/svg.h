/* Draws simple SVG pictures, on a white ground. Coordinates are pixels, from the top left. */
#ifndef TOOLS_GPUBUF_SVG_H
#define TOOLS_GPUBUF_SVG_H

#include <stdbool.h>
#include <stdio.h>

#define SVG_INK "#24292f"
#define SVG_FAINT_INK "#57606a"
#define SVG_GRID "#d8dee4"

typedef struct svg_point {
    double x, y;
} svg_point;

typedef enum svg_anchor {
    SVG_START,
    SVG_MIDDLE,
    SVG_END
} svg_anchor;

/* NULL, with errno, if the file cannot be made. */
FILE *svg_open(const char *path, int width, int height);

/* False, with errno, if anything could not be written. */
bool svg_close(FILE *svg);

/* What is drawn between these two lies `down` pixels lower. */
void svg_begin_shift(FILE *svg, int down);
void svg_end_shift(FILE *svg);

void svg_dashed_line(FILE *svg, svg_point from, svg_point to, const char *colour);
void svg_line(FILE *svg, svg_point from, svg_point to, const char *colour);
void svg_box(FILE *svg, svg_point corner, double width, double height, const char *colour);
void svg_polyline(FILE *svg, const svg_point *points, size_t count, const char *colour);
void svg_polygon(FILE *svg, const svg_point *points, size_t count, const char *colour);

/* `at` is on the baseline. The text may be anything: it is escaped. */
void svg_text(FILE *svg, svg_point at, svg_anchor anchor, int size, const char *colour,
              const char *text);

#endif
