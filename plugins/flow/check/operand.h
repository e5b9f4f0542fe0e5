/* Moves one operand's bytes between the real copy, the shadow and the images. */
#ifndef PLUGINS_FLOW_CHECK_OPERAND_H
#define PLUGINS_FLOW_CHECK_OPERAND_H

#include "plugins/flow/check/watch.h"

typedef struct checked_operand {
    declaration *declaration;
    gpubuf_region region; /* in the images */
    gpubuf_mode mode;
    unsigned char *pointer; /* to the real copy, as the upstream flow gave it */
    size_t pitch;           /* at `pointer` */
    bool is_poisoned;       /* its contents are then in the watch's `expected` */
} checked_operand;

/*
 * Whether the access would be poisoned in a device's real copy, and so must first be made current
 * there. Should the driver fail to take the poison out again, the contents are written back later
 * as a whole, and stale bytes among them would replace the right ones.
 */
bool operand_needs_upload(const declaration *part_of, const gpubuf_access *access);

/*
 * Notes the contents of an access that the upstream flow has prepared, and gives the action those
 * or poison, with guards around them. After a failure the operand must still be restored.
 */
gpubuf_status operand_open(checked_operand *opened, declaration *part_of, gpubuf_access *access,
                           bool was_uploaded);

/* In place: brings the operand into `found`, behind the work on the context's stream. */
gpubuf_status operand_fetch(const checked_operand *self);

/* With a shadow: does that for all the action's operands on the buffer, and their guards. */
gpubuf_status declaration_fetch(const declaration *self);

/* Makes what was fetched the contents. */
gpubuf_status operand_publish(const checked_operand *self);

/* Puts the contents back where a cancelled operand has poisoned them. */
gpubuf_status operand_restore(const checked_operand *self);

/*
 * For a cancelled operand whose uploads could not be waited for. The upstream flow takes a
 * cancelled action to have written nothing, so a nested one tells it of them. False if that fails.
 */
bool operand_register_restore(const checked_operand *self);

#endif
