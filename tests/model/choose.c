/* Random choices, biased toward those that meet each other: equal, adjacent and nested ranges. */
#include "tests/model/world.h"

enum {
    ZONES = 4,
    GRID_ROWS = 4,    /* in a plane */
    FINE_ROWS = 1100, /* enough for a stride to be widened to its span */
};

context_slot *choose_context(world *self)
{
    const size_t host_odds = self->program->loops ? 8 : 4;
    return random_one_in(&self->random, host_odds) ? &self->contexts[0]
                                                   : choose_device_context(self);
}

context_slot *choose_device_context(world *self)
{
    return &self->contexts[random_between(&self->random, 1, CONTEXTS - 1)];
}

handle *choose_handle(world *self)
{
    const size_t first = random_below(&self->random, HANDLES);
    for (size_t i = 0; i < HANDLES; i++) {
        handle *slot = &self->handles[(first + i) % HANDLES];
        if (slot->buffer) {
            return slot;
        }
    }
    return NULL;
}

gpubuf_mode choose_mode(world *self)
{
    static const gpubuf_mode modes[] = {GPUBUF_READ, GPUBUF_READ, GPUBUF_WRITE, GPUBUF_READ_WRITE};
    return modes[random_below(&self->random, COUNT_OF(modes))];
}

static void choose_range(uint64_t *random, size_t length, size_t most, gpubuf_operand *out)
{
    const size_t zone = length / ZONES;
    switch (random_below(random, 3)) {
    case 0:
        out->offset = 0;
        out->length = length;
        break;
    case 1:
        out->offset = random_below(random, ZONES) * zone;
        out->length = max_size(1, random_between(random, 1, 2) * zone);
        break;
    default:
        out->offset =
            random_below(random, ZONES) * zone + random_below(random, min_size(zone, most));
        out->length =
            random_between(random, 1, random_one_in(random, 2) ? 8 : min_size(length, most));
    }
    out->length = min_size(min_size(out->length, most), length - out->offset);
}

static void choose_rows(uint64_t *random, const handle *of, size_t most, bool strided,
                        gpubuf_operand *out)
{
    out->row_stride =
        random_one_in(random, 2) ? of->backing->row_stride : random_between(random, 1, 9);
    out->length = strided ? 1 : min_size(out->length, random_between(random, 1, out->row_stride));
    const size_t fitting = (of->length - out->offset - out->length) / out->row_stride + 1;
    const size_t wanted = random_one_in(random, 24) ? FINE_ROWS : random_between(random, 1, 24);
    out->rows = min_size(min_size(wanted, fitting), most / max_size(out->length, 1));
}

/* Columns and faces: narrow rows from near the start to the end, with strides that interleave. */
static void choose_fine_rows(uint64_t *random, const handle *of, size_t most, bool strided,
                             gpubuf_operand *out)
{
    static const size_t strides[] = {2, 3, 4, 6, 8, 12, 16, 32};
    out->row_stride = strides[random_below(random, COUNT_OF(strides))];
    out->offset = random_below(random, min_size(2 * out->row_stride, of->length));
    out->length = strided ? 1 : random_between(random, 1, min_size(2, of->length - out->offset));
    out->rows = min_size((of->length - out->offset - out->length) / out->row_stride + 1,
                         most / out->length);
}

/* Makes a tile a box. Most boxes of a backing with a common row stride lie on one grid. */
static void choose_planes(uint64_t *random, const handle *of, size_t most, gpubuf_operand *out)
{
    const size_t rows = min_size(out->rows, random_between(random, 1, GRID_ROWS));
    const size_t span = (rows - 1) * out->row_stride + out->length;
    const size_t stride = random_one_in(random, 4)
                              ? span + random_below(random, 2 * out->row_stride)
                              : GRID_ROWS * out->row_stride;
    const size_t fitting = (of->length - out->offset - span) / stride + 1;
    const size_t planes = min_size(min_size(random_between(random, 2, MAX_PLANES), fitting),
                                   most / max_size(rows * out->length, 1));
    *out = gpubuf_box(out->buffer, out->mode, out->offset, out->length, rows, out->row_stride,
                      planes, stride);
}

bool choose_part(world *self, handle *of, part_shape shape, gpubuf_mode mode, part *out)
{
    of = of ? of : choose_handle(self);
    if (!of) {
        return false;
    }
    const size_t size = of->backing->element_size;
    gpubuf_operand operand = gpubuf_range(of->buffer, mode, 0, 0);
    choose_range(&self->random, of->length, MAX_PART_BYTES / size, &operand);
    if (self->program->fine_strides && shape != SHAPE_RANGE && !random_one_in(&self->random, 5)) {
        choose_fine_rows(&self->random, of, MAX_PART_BYTES / size, shape == SHAPE_STRIDED,
                         &operand);
    } else if (shape == SHAPE_STRIDED || (shape == SHAPE_ANY && random_one_in(&self->random, 2))) {
        choose_rows(&self->random, of, MAX_PART_BYTES / size, shape == SHAPE_STRIDED, &operand);
        if (shape == SHAPE_ANY && random_one_in(&self->random, 2)) {
            choose_planes(&self->random, of, MAX_PART_BYTES / size, &operand);
        }
    }
    *out =
        (part){.backing = of->backing,
               .operand = operand,
               .region = contiguous((of->offset + operand.offset) * size, operand.length * size)};
    if (operand.rows > 1) {
        out->region.rows = operand.rows;
        out->region.stride = operand.row_stride * size;
    }
    if (of->backing->read_only) {
        out->operand.mode = GPUBUF_READ;
    } else if (!may_read(self, out)) {
        out->operand.mode = GPUBUF_WRITE;
    }
    return true;
}

bool choose_free_part(world *self, part_shape shape, gpubuf_mode mode, part *out)
{
    return choose_part(self, NULL, shape, mode, out) && out->operand.mode == mode &&
           !is_held(self, out);
}
