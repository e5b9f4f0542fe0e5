/* Plates from and to image files. */
#include "examples/heat/picture.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GREY = 65535,
    CHANNELS = 3,          /* Red, green and blue, a byte each. */
    GAP = 4,               /* White pixels between plates. */
    CHUNK_BYTES = 1 << 20, /* Of compressed pixels. */
};

/* The next character, with a comment read as the line end that closes it. */
static int next_char(FILE *file)
{
    int c = getc(file);
    if (c == '#') {
        do {
            c = getc(file);
        } while (c != '\n' && c != '\r' && c != EOF);
    }
    return c;
}

/* Reads a decimal number and the one space after it. -1 if there is none; capped when huge. */
static long read_number(FILE *file)
{
    int c = next_char(file);
    while (isspace(c)) {
        c = next_char(file);
    }
    long number = isdigit(c) ? 0 : -1;
    for (; isdigit(c); c = next_char(file)) {
        number = number > MAX_GREY ? number : number * 10 + (c - '0');
    }
    return isspace(c) || c == EOF ? number : -1;
}

static long read_field(FILE *file, const char *path, const char *name, long most)
{
    const long number = read_number(file);
    if (number < 1 || number > most) {
        die("%s: its %s is not a number from 1 to %ld", path, name, most);
    }
    return number;
}

static long read_binary_pixel(FILE *file, long white)
{
    const int high = white > UINT8_MAX ? getc(file) : 0;
    const int low = getc(file);
    return low == EOF ? -1 : high * 256L + low;
}

plate read_pgm(const char *path)
{
    char magic[3] = "";
    FILE *file = fopen(path, "rb");
    if (!file || (fread(magic, 1, 2, file) < 2 && ferror(file))) {
        die("cannot read %s: %s", path, strerror(errno));
    }
    const bool binary = strcmp(magic, "P5") == 0;
    if (!binary && strcmp(magic, "P2") != 0) {
        die("%s is not a PGM image, which starts with P2 or P5", path);
    }
    plate p;
    p.width = read_field(file, path, "width", MAX_SIDE);
    p.height = read_field(file, path, "height", MAX_SIDE);
    const long white = read_field(file, path, "largest grey", MAX_GREY);
    const size_t count = p.width * p.height;
    p.cells = allocate(count, sizeof(float));
    for (size_t i = 0; i < count; i++) {
        const long grey = binary ? read_binary_pixel(file, white) : read_number(file);
        if (grey < 0 && feof(file)) {
            die("%s ends after %zu of its %zu pixels", path, i, count);
        }
        if (grey < 0 || grey > white) {
            die("%s: pixel %zu is not a number from 0 to %ld", path, i + 1, white);
        }
        p.cells[i] = COLD + (HOT - COLD) * (float)grey / (float)white;
    }
    fclose(file);
    return p;
}

/* Black through red and yellow to white. */
static void paint(unsigned char *rgb, float temperature)
{
    const float glow = CHANNELS * (temperature - COLD) / (HOT - COLD);
    for (int channel = 0; channel < CHANNELS; channel++) {
        rgb[channel] = (unsigned char)(UINT8_MAX * fminf(fmaxf(glow - (float)channel, 0), 1));
    }
}

/* One row of every plate, with white between them. */
static void paint_row(unsigned char *pixels, size_t row_bytes, const plate *plates, size_t count,
                      size_t y)
{
    const size_t width = plates->width;
    memset(pixels, UINT8_MAX, row_bytes);
    for (size_t i = 0; i < count; i++) {
        for (size_t x = 0; x < width; x++) {
            paint(pixels + CHANNELS * (i * (width + GAP) + x), plates[i].cells[y * width + x]);
        }
    }
}

/* For a failed write, libpng says only "Write Error". */
static void die_of_png_error(png_structp png, png_const_charp message)
{
    die("cannot write %s: %s", (const char *)png_get_error_ptr(png),
        errno ? strerror(errno) : message);
}

void write_png(const char *path, const plate *plates, size_t count)
{
    const size_t width = count * (plates->width + GAP) - GAP;
    unsigned char *pixels = allocate(width, CHANNELS);
    FILE *file = fopen(path, "wb");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, (void *)(uintptr_t)path,
                                              die_of_png_error, NULL);
    png_infop header = png_create_info_struct(png);
    if (!file || !header) {
        die("cannot write %s: %s", path, strerror(errno));
    }
    errno = 0;
    png_init_io(png, file);
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_NONE);
    png_set_compression_buffer_size(png, CHUNK_BYTES);
    png_set_IHDR(png, header, width, plates->height, CHAR_BIT, PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, header);
    for (size_t y = 0; y < plates->height; y++) {
        paint_row(pixels, width * CHANNELS, plates, count, y);
        png_write_row(png, pixels);
    }
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &header);
    if (fclose(file) != 0) {
        die("cannot write %s: %s", path, strerror(errno));
    }
    free(pixels);
}
