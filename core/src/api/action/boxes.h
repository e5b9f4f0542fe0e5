/*
 * Box operands. A flow knows only regions, so a box reaches it as one access for each plane, linked
 * by GPUBUF_ACCESS_NEXT_PLANE. A box that one region can describe is a single access.
 */
#ifndef CORE_SRC_API_ACTION_BOXES_H
#define CORE_SRC_API_ACTION_BOXES_H

#include "core/src/api/buffer/buffer.h"

static inline bool operand_is_box(const gpubuf_operand *operand)
{
    return operand->flags & GPUBUF_OPERAND_BOX;
}

/* How many accesses box_translate makes of it, if it is valid. */
size_t box_access_count(const gpubuf_operand *box);

/* Checks it, and fills in that many accesses unless `out` is NULL. `index` is for errors. */
gpubuf_status box_translate(const gpubuf_runtime *runtime, const gpubuf_operand *box, size_t index,
                            const char *call, gpubuf_access *out);

/* A plane of a prepared task that is not where its box's pointer and pitches say; or NULL. */
const gpubuf_access *boxes_find_uneven(const gpubuf_task *task);

/* Sets the outputs from its prepared accesses, and gives the elements from plane to plane. */
size_t box_hand_out(gpubuf_operand *box, const gpubuf_access *first);

#endif
