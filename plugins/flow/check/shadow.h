/* Shadows: stand-ins for one side of a whole storage, with a margin before and after it. */
#ifndef PLUGINS_FLOW_CHECK_SHADOW_H
#define PLUGINS_FLOW_CHECK_SHADOW_H

#include "plugins/flow/check/checker.h"

typedef struct shadow {
    LIST_ENTRY(shadow) link;
    unsigned char *memory; /* the start of the first margin */
    size_t bytes;
    int place;
    bool on_device; /* it is `block`, not a mapping of ours */
    gpubuf_block block;
    gpubuf_fence last_use;
    bool in_use; /* by one context's open actions */
    bool kept;   /* a graph may know its address, so later actions get it again */
} shadow;

/* Zeroed pages that take memory only once touched; NULL if the system refuses. */
unsigned char *map_sparse(size_t bytes);

/* The storage with both margins, in whole pages. */
size_t shadow_bytes(const checker *check, const buffer_record *buffer);

/* NULL if the program may know the real address of that side, or there is no room. */
shadow *shadow_acquire(checker *check, buffer_record *buffer, const gpubuf_lane *lane);

/* `used` bounds what `user` and earlier actions were given of it. */
void shadow_release(checker *check, shadow *copy, const gpubuf_region *used,
                    const pointer_owner *user);

/* Keeps a shadow that is in use at `place`. Gives the memory of the one kept there, or NULL. */
unsigned char *shadow_keep(checker *check, buffer_record *buffer, int place);

/* Stops keeping the storage's shadows, and frees those that are not in use. */
void shadows_let_go(checker *check, buffer_record *buffer);

#endif
