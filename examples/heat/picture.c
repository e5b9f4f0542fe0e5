/* Plates from and to image files. */
#include "examples/heat/picture.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    MAX_GREY = 65535,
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
    const float glow = 3 * (temperature - COLD) / (HOT - COLD);
    for (int channel = 0; channel < 3; channel++) {
        rgb[channel] = (unsigned char)(UINT8_MAX * fminf(fmaxf(glow - (float)channel, 0), 1));
    }
}

/* PNG's scanlines: a zero, for no filter, before each row of pixels. */
static unsigned char *draw(const plate *plates, size_t count, size_t line_bytes)
{
    const size_t width = plates->width;
    unsigned char *lines = allocate(plates->height, line_bytes);
    for (size_t y = 0; y < plates->height; y++) {
        unsigned char *pixels = lines + y * line_bytes + 1;
        memset(pixels, UINT8_MAX, line_bytes - 1);
        for (size_t i = 0; i < count; i++) {
            for (size_t x = 0; x < width; x++) {
                paint(pixels + 3 * (i * (width + GAP) + x), plates[i].cells[y * width + x]);
            }
        }
    }
    return lines;
}

static void write_chunk(FILE *file, const char *type, const void *data, size_t bytes)
{
    const uint32_t length = htonl(bytes);
    const uint32_t crc = htonl(crc32(crc32(0, (const Bytef *)type, 4), data, bytes));
    fwrite(&length, sizeof length, 1, file);
    fputs(type, file);
    fwrite(data, 1, bytes, file);
    fwrite(&crc, sizeof crc, 1, file);
}

void write_png(const char *path, const plate *plates, size_t count)
{
    const size_t width = count * (plates->width + GAP) - GAP;
    const size_t line_bytes = 1 + 3 * width;
    unsigned char *lines = draw(plates, count, line_bytes);
    uLongf bytes = compressBound(plates->height * line_bytes);
    unsigned char *packed = allocate(bytes, 1);
    if (compress(packed, &bytes, lines, plates->height * line_bytes) != Z_OK) {
        die("no memory to compress %s", path);
    }
    const struct __attribute__((packed)) {
        uint32_t width, height;
        uint8_t bits, colour_type, compression, filter, interlace;
    } header = {htonl(width), htonl(plates->height), .bits = 8, .colour_type = 2};

    FILE *file = fopen(path, "wb");
    if (file) {
        fputs("\x89PNG\r\n\x1a\n", file);
        write_chunk(file, "IHDR", &header, sizeof header);
        for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
            write_chunk(file, "IDAT", packed + at,
                        bytes - at < CHUNK_BYTES ? bytes - at : CHUNK_BYTES);
        }
        write_chunk(file, "IEND", "", 0);
    }
    if (!file || ferror(file) || fclose(file) != 0) {
        die("cannot write %s: %s", path, strerror(errno));
    }
    free(packed);
    free(lines);
}
