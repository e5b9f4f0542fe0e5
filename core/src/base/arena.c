/* Allocations that are all freed together. */
#include "base/arena.h"

#include "base/checks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct arena_piece {
    struct arena_piece *previous;
    max_align_t bytes[];
};

void *arena_alloc(struct arena *arena, size_t bytes)
{
    struct arena_piece *piece = calloc(1, sizeof *piece + bytes);
    if (!piece) {
        fail_heap("the settings");
        return NULL;
    }
    piece->previous = arena->last;
    arena->last = piece;
    return piece->bytes;
}

char *arena_print(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    const size_t size = length > 0 ? (size_t)length + 1 : 1;
    char *text = arena_alloc(arena, size);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

char *arena_copy(struct arena *arena, const char *text)
{
    return arena_print(arena, "%s", text);
}

void arena_free(struct arena *arena)
{
    while (arena->last) {
        struct arena_piece *piece = arena->last;
        arena->last = piece->previous;
        free(piece);
    }
}
