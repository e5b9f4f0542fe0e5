/*
 * Finds boxes among moves: 2D moves of one shape, evenly spaced, which one 3D copy can do. A face
 * of a 3D grid less its edges reaches a strategy like that, as one move for each plane.
 */
#ifndef PLUGINS_BACKEND_CUDA_BOX_H
#define PLUGINS_BACKEND_CUDA_BOX_H

#include "plugins/backend/cuda/driver.h"

enum {
    /* Each column that crosses the planes is a box, and a halo of two fields has four columns. */
    MOST_INTERLEAVED_BOXES = 4
};

/* The moves of box i are i, i + count, i + 2 * count and so on. */
typedef struct boxes {
    size_t count;
    size_t moves; /* of all the boxes together */
    CUDA_MEMCPY3D copies[MOST_INTERLEAVED_BOXES];
} boxes;

/* Whether the list begins with boxes whose rows are at most `max_pitch` apart. */
bool boxes_find(const gpubuf_move *moves, size_t count, size_t max_pitch, boxes *out);

#endif
