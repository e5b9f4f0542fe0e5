/* Shadows: private copies of one side of a whole buffer, with a margin before and after it. */
#ifndef PLUGINS_FLOW_CHECK_SHADOW_H
#define PLUGINS_FLOW_CHECK_SHADOW_H

#include "plugins/flow/check/checker.h"

typedef struct shadow {
    unsigned char *memory; /* the start of the first margin */
    size_t bytes;
    int place;
    uint32_t made_for; /* the index of a context */
    bool on_device;    /* it is `block`, not a mapping of ours */
    gpubuf_block block;
    gpubuf_fence last_use;
    gpubuf_fence failed_download; /* see shadow_follow_failed_download() */

    /* The checker's lock protects the rest. It is freed once none of the last three is set. */
    LIST_ENTRY(shadow) link;
    bool in_use;     /* by one context's open actions */
    bool kept;       /* a graph may know its address, so later actions get it again */
    size_t retained; /* by so many unsaved writes */
} shadow;

/* Zeroed pages that take memory only once touched; NULL if the system refuses. */
unsigned char *map_sparse(size_t bytes);

/* The buffer with both margins, in whole pages. */
size_t shadow_bytes(const checker *check, const buffer_record *buffer);

/*
 * Device memory for the context's stream, out of `check.shadow_limit`. It empties the quarantine if
 * need be, but never spills a buffer. False if there is no room.
 */
bool shadow_room_allocate(checker *check, const gpubuf_lane *lane, size_t bytes, gpubuf_block *out);
void shadow_room_free(checker *check, const gpubuf_block *block, const gpubuf_fence *uses,
                      size_t count);

/* NULL if the program may know the real address of that side, or there is no room. */
shadow *shadow_acquire(checker *check, buffer_record *buffer, const gpubuf_lane *lane);

/* `used` contains all that `owner` and earlier actions were given of it. */
void shadow_release(checker *check, shadow *copy, const gpubuf_region *used,
                    const pointer_owner *owner);

/* For a shadow that its buffer no longer lists. */
void shadow_destroy(checker *check, shadow *copy);

/* Keeps the caller's `own` shadow, if any. Gives its memory, or that of one kept there, or NULL. */
unsigned char *shadow_keep(checker *check, buffer_record *buffer, int place, shadow *own);

/* Unless an address is out: stops keeping the buffer's shadows, and frees those not needed. */
void shadows_stop_keeping(checker *check, buffer_record *buffer);

/* Between these two, a shadow that is in use outlasts that use. */
void shadow_retain(checker *check, shadow *copy);
void shadow_unretain(checker *check, shadow *copy);

/*
 * These go around a download from a device's shadow outside its action, by one thread at a time. A
 * download that fails may yet run, so the next one follows it, and so does the shadow's free.
 */
gpubuf_status shadow_follow_failed_download(const checker *check, const shadow *copy,
                                            gpubuf_timeline *timeline);
void shadow_note_download(const checker *check, shadow *copy, gpubuf_timeline *timeline,
                          gpubuf_status status);

#endif
