/* Checking a box, turning it into accesses, and reading its pointer and pitches from them. */
#include "core/src/api/action/boxes.h"

#include "core/src/api/action/operand.h"

static size_t planes_of(const gpubuf_operand *box)
{
    return box->reserved[0];
}

static size_t plane_stride_of(const gpubuf_operand *box)
{
    return box->reserved[1];
}

static bool is_empty(const gpubuf_operand *box)
{
    return !box->length || !box->rows || !planes_of(box);
}

static bool has_solid_planes(const gpubuf_operand *box)
{
    return box->rows == 1 || box->length == box->row_stride;
}

/* Whether the rows of all planes together are one constant stride apart. */
static bool rows_run_on(const gpubuf_operand *box)
{
    return planes_of(box) == 1 || (box->row_stride && plane_stride_of(box) % box->row_stride == 0 &&
                                   plane_stride_of(box) / box->row_stride == box->rows);
}

size_t box_access_count(const gpubuf_operand *box)
{
    if (is_empty(box)) {
        return 0;
    }
    return has_solid_planes(box) || rows_run_on(box) ? 1 : planes_of(box);
}

/* For a box whose first plane is valid. */
static gpubuf_status check_planes(const gpubuf_operand *box, size_t index, const char *call)
{
    const gpubuf_buffer *const buffer = box->buffer;
    const size_t span = (box->rows - 1) * box->row_stride + box->length;
    if (planes_of(box) > 1 && plane_stride_of(box) < span) {
        return fail(GPUBUF_ERROR_INVALID,
                    "%s: operand %zu (buffer \"%s\") has planes that overlap: plane_stride is %zu, "
                    "and must be at least the %zu elements that a plane spans",
                    call, index, gpubuf_buffer_label(buffer), plane_stride_of(box), span);
    }
    if (planes_of(box) > 1 &&
        planes_of(box) - 1 > (buffer->length - box->offset - span) / plane_stride_of(box)) {
        return fail(GPUBUF_ERROR_RANGE,
                    "%s: operand %zu (buffer \"%s\"): %zu planes that each span %zu elements, %zu "
                    "apart from %zu on, lie outside its %zu elements",
                    call, index, gpubuf_buffer_label(buffer), planes_of(box), span,
                    plane_stride_of(box), box->offset, buffer->length);
    }
    return GPUBUF_OK;
}

gpubuf_status box_translate(const gpubuf_runtime *runtime, const gpubuf_operand *box, size_t index,
                            const char *call, gpubuf_access *out)
{
    gpubuf_operand tile = gpubuf_tile(box->buffer, box->mode, box->offset, box->length,
                                      is_empty(box) ? 0 : box->rows, box->row_stride);
    tile.flags = box->flags & ~(uint32_t)GPUBUF_OPERAND_BOX;
    if (tile.length == GPUBUF_TO_END) {
        return fail(GPUBUF_ERROR_INVALID,
                    "%s: operand %zu is a box, whose length may not be GPUBUF_TO_END", call, index);
    }
    gpubuf_access plane;
    TRY(operand_translate(runtime, &tile, index, call, &plane));
    TRY(is_empty(box) ? GPUBUF_OK : check_planes(box, index, call));
    const size_t count = out ? box_access_count(box) : 0;
    if (count == 1 && planes_of(box) > 1) {
        const bool is_solid = has_solid_planes(box);
        tile.length = is_solid ? box->length * box->rows : box->length;
        tile.rows = is_solid ? planes_of(box) : planes_of(box) * box->rows;
        tile.row_stride = is_solid ? plane_stride_of(box) : box->row_stride;
        return operand_translate(runtime, &tile, index, call, out);
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = plane;
        out[i].region.offset += i * plane_stride_of(box) * box->buffer->element_size;
        out[i].flags = i ? GPUBUF_ACCESS_NEXT_PLANE : 0;
    }
    return GPUBUF_OK;
}

static uintptr_t distance_to(const gpubuf_access *access)
{
    return (uintptr_t)access->pointer - (uintptr_t)access[-1].pointer;
}

const gpubuf_access *boxes_find_uneven(const gpubuf_task *task)
{
    for (size_t i = 1; i < task->count; i++) {
        const gpubuf_access *const plane = &task->accesses[i];
        if (!(plane->flags & GPUBUF_ACCESS_NEXT_PLANE)) {
            continue;
        }
        const uintptr_t distance = distance_to(plane);
        const bool is_even =
            plane[-1].flags & GPUBUF_ACCESS_NEXT_PLANE
                ? distance == distance_to(plane - 1)
                : distance <= PTRDIFF_MAX && distance % plane->storage->element_size == 0;
        if (!is_even || plane->pitch != plane[-1].pitch) {
            return plane;
        }
    }
    return NULL;
}

size_t box_hand_out(gpubuf_operand *box, const gpubuf_access *first)
{
    if (is_empty(box)) {
        box->pointer = NULL;
        box->pitch = 0;
        return 0;
    }
    const size_t size = box->buffer->element_size;
    box->pointer = first->pointer;
    box->pitch = has_solid_planes(box) ? box->length : first->pitch / size;
    if (box_access_count(box) > 1) {
        return distance_to(first + 1) / size;
    }
    return has_solid_planes(box) && first->region.rows > 1 ? first->pitch / size
                                                           : box->rows * box->pitch;
}
