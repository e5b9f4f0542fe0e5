/* Draws simple SVG pictures. */
#include "tools/gpubuf/svg.h"

#include "common/utf8.h"

#include <string.h>

FILE *svg_open(const char *path, int width, int height)
{
    FILE *const svg = fopen(path, "w");
    if (svg) {
        fprintf(svg,
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\">\n",
                width, height, width, height);
        svg_box(svg, (svg_point){0, 0}, width, height, "white");
    }
    return svg;
}

bool svg_close(FILE *svg)
{
    fputs("</svg>\n", svg);
    const bool was_written = !ferror(svg);
    return fclose(svg) == 0 && was_written;
}

void svg_begin_shift(FILE *svg, int down)
{
    fprintf(svg, "<g transform=\"translate(0 %d)\">\n", down);
}

void svg_end_shift(FILE *svg)
{
    fputs("</g>\n", svg);
}

static void draw_line(FILE *svg, svg_point from, svg_point to, const char *colour,
                      const char *style)
{
    fprintf(svg, "<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" stroke=\"%s\"%s/>\n",
            from.x, from.y, to.x, to.y, colour, style);
}

void svg_line(FILE *svg, svg_point from, svg_point to, const char *colour)
{
    draw_line(svg, from, to, colour, "");
}

void svg_dashed_line(FILE *svg, svg_point from, svg_point to, const char *colour)
{
    draw_line(svg, from, to, colour, " stroke-width=\"1.5\" stroke-dasharray=\"8 5\"");
}

void svg_box(FILE *svg, svg_point corner, double width, double height, const char *colour)
{
    fprintf(svg, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n",
            corner.x, corner.y, width, height, colour);
}

static void end_with_points(FILE *svg, const svg_point *points, size_t count)
{
    fputs(" points=\"", svg);
    for (size_t i = 0; i < count; i++) {
        fprintf(svg, "%s%.1f,%.1f", i ? " " : "", points[i].x, points[i].y);
    }
    fputs("\"/>\n", svg);
}

void svg_polyline(FILE *svg, const svg_point *points, size_t count, const char *colour)
{
    fprintf(svg,
            "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"2\" stroke-linejoin=\"round\"",
            colour);
    end_with_points(svg, points, count);
}

void svg_polygon(FILE *svg, const svg_point *points, size_t count, const char *colour)
{
    fprintf(svg, "<polygon fill=\"%s\"", colour);
    end_with_points(svg, points, count);
}

/* XML has no way to write control characters, U+FFFE or U+FFFF. */
static bool is_forbidden(const char *text)
{
    return (unsigned char)*text < ' ' || strncmp(text, "\xEF\xBF\xBE", 3) == 0 ||
           strncmp(text, "\xEF\xBF\xBF", 3) == 0;
}

void svg_text(FILE *svg, svg_point at, svg_anchor anchor, int size, const char *colour,
              const char *text)
{
    static const char *const anchors[] = {
        [SVG_START] = "start", [SVG_MIDDLE] = "middle", [SVG_END] = "end"};
    fprintf(svg, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\" font-size=\"%d\" fill=\"%s\">",
            at.x, at.y, anchors[anchor], size, colour);
    while (*text) {
        const size_t length = text_character_length(text);
        if (!length || is_forbidden(text)) {
            fputs(TEXT_REPLACEMENT, svg);
        } else if (strchr("<>&", *text)) {
            fprintf(svg, "&#%d;", *text);
        } else {
            fwrite(text, 1, length, svg);
        }
        text += length ? length : 1;
    }
    fputs("</text>\n", svg);
}
