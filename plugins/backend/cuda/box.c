/* Recognising evenly spaced 2D moves, and describing them as a 3D copy. */
#include "plugins/backend/cuda/box.h"

#include "common/compiler.h"

enum {
    /* Any two moves are evenly spaced, and three may be so by chance. */
    FEWEST_PLANES = 4
};

/* A number of steps, and their length on each side. */
typedef struct axis {
    size_t steps, to, from;
} axis;

/* From the first move to the one `count` later, with as many steps as repeat that. */
static axis find_planes(const gpubuf_move *moves, size_t move_count, size_t count)
{
    axis planes = {.to = (uintptr_t)moves[count].to - (uintptr_t)moves[0].to,
                   .from = (uintptr_t)moves[count].from - (uintptr_t)moves[0].from};
    size_t alike = count;
    for (; alike < move_count; alike++) {
        const gpubuf_move *earlier = &moves[alike - count];
        const gpubuf_move *later = &moves[alike];
        if (later->bytes != earlier->bytes || later->rows != earlier->rows ||
            later->to_pitch != earlier->to_pitch || later->from_pitch != earlier->from_pitch ||
            (uintptr_t)later->to - (uintptr_t)earlier->to != planes.to ||
            (uintptr_t)later->from - (uintptr_t)earlier->from != planes.from) {
            break;
        }
    }
    planes.steps = alike / count;
    return planes;
}

/* CUDA gives the distance between planes as a number of rows, which must hold the box's. */
static bool nests(size_t bytes, size_t rows, size_t row_step, size_t plane_step, size_t max_pitch)
{
    return bytes <= row_step && row_step <= max_pitch && plane_step % row_step == 0 &&
           rows <= plane_step / row_step && plane_step <= PTRDIFF_MAX;
}

static bool describe(const gpubuf_move *first, axis rows, axis planes, size_t max_pitch,
                     CUDA_MEMCPY3D *out)
{
    if (!nests(first->bytes, rows.steps, rows.to, planes.to, max_pitch) ||
        !nests(first->bytes, rows.steps, rows.from, planes.from, max_pitch)) {
        return false;
    }
    *out = (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = driver_address(first->from),
                           .srcPitch = rows.from,
                           .srcHeight = planes.from / rows.from,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = driver_address(first->to),
                           .dstPitch = rows.to,
                           .dstHeight = planes.to / rows.to,
                           .WidthInBytes = first->bytes,
                           .Height = rows.steps,
                           .Depth = planes.steps};
    return true;
}

/* The moves may be the planes, or may each take one row from every plane. */
static bool describe_either_way(const gpubuf_move *first, axis across_moves, size_t max_pitch,
                                CUDA_MEMCPY3D *out)
{
    const axis within_move = {first->rows, first->to_pitch, first->from_pitch};
    return first->rows > 1 && (describe(first, within_move, across_moves, max_pitch, out) ||
                               describe(first, across_moves, within_move, max_pitch, out));
}

bool boxes_find(const gpubuf_move *moves, size_t count, size_t max_pitch, boxes *out)
{
    const size_t most = min_size(MOST_INTERLEAVED_BOXES, count / FEWEST_PLANES);
    for (size_t interleaved = 1; moves[0].rows > 1 && interleaved <= most; interleaved++) {
        /* A short look first, or a long list that is no box would take quadratic time. */
        axis planes = find_planes(moves, FEWEST_PLANES * interleaved, interleaved);
        if (planes.steps < FEWEST_PLANES ||
            !describe_either_way(moves, planes, max_pitch, out->copies)) {
            continue;
        }
        planes = find_planes(moves, count, interleaved);
        size_t described = 0;
        while (described < interleaved &&
               describe_either_way(&moves[described], planes, max_pitch, &out->copies[described])) {
            described++;
        }
        if (described == interleaved) {
            out->count = interleaved;
            out->moves = interleaved * planes.steps;
            return true;
        }
    }
    return false;
}
