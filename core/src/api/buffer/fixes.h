/*
 * The fixes made through one buffer handle.
 *
 * Some callers ask for an address before every use, and never undo it. The flow has to look at each
 * fix that it knows of, so identical calls share one *fixed address*, and only they are counted.
 */
#ifndef CORE_SRC_API_BUFFER_FIXES_H
#define CORE_SRC_API_BUFFER_FIXES_H

#include "core/src/base/lock_order.h"

#include <gpubuf/flow.h>

/* Zero is empty. */
struct fixes {
    word_lock lock;                  /* protects the rest, and all that it leads to */
    struct fixed_address *addresses; /* one for each place, stream and mode */
    struct fix_run *runs;            /* the calls, latest first: gpubuf_buffer_unfix undoes that */
};

/* Fixes the one access of an open task, if it has one, and gives the address. */
gpubuf_status fixes_add(gpubuf_buffer *buffer, gpubuf_task *task, gpubuf_mode mode, void **out);

/* Undoes the latest at that place. False if there is none. */
bool fixes_undo_latest(gpubuf_buffer *buffer, int place);

bool fixes_exist(gpubuf_buffer *buffer);

void fixes_undo_all(gpubuf_buffer *buffer);

#endif
