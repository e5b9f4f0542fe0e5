/* What one context's open actions have declared of one buffer. Only that context's user has it. */
#ifndef PLUGINS_FLOW_CHECK_WATCH_H
#define PLUGINS_FLOW_CHECK_WATCH_H

#include "plugins/flow/check/batch.h"
#include "plugins/flow/check/nans.h"
#include "plugins/flow/check/shadow.h"

typedef enum byte_kind {
    DECLARED,
    WRITABLE, /* declared for writing */
    WATCHED,  /* declared, or a guard */
    UNSEEN,   /* registered by another action, whose write `expected` may lack */
    BYTE_KINDS,
} byte_kind;

/* All of one action's operands on one buffer. */
typedef struct declaration {
    LIST_ENTRY(declaration) link; /* among the watch's */
    struct watch *watch;
    const void *action; /* only tells the actions apart */
    ranges bytes[BYTE_KINDS];
    gpubuf_region span; /* one row that contains them all; no rows at first */
} declaration;

typedef struct watch {
    const gpubuf_storage *storage; /* the key in the context's search tree */
    checker *check;
    buffer_record *buffer;
    gpubuf_lane *lane;
    LIST_HEAD(, declaration) declarations; /* the newest first */
    shadow *shadow;                        /* NULL in place */
    unsigned char *expected;               /* an image of what the watched bytes should hold */
    unsigned char *found;                  /* an image of what they do hold */
    gpubuf_region span;                    /* one row that contains all that was ever watched */
    uint64_t seed;                         /* of its poison */
    nan_mark mark;                         /* of its guards */
    ranges filled;                         /* the parts of the shadow that need no more NaNs */
    bool lost_track; /* a copy failed, so `expected` is wrong and nothing more is compared */
} watch;

/* The context's watch of a buffer, or NULL. */
watch *watch_find(const checker *check, const gpubuf_lane *lane, const gpubuf_storage *storage);

/* Starts a declaration, and the watch too if there is none. False if malloc fails. */
bool declaration_open(declaration *opened, checker *check, gpubuf_lane *lane, buffer_record *buffer,
                      const void *action);

/* Ends it, and the watch too if it was the last. */
void declaration_close(declaration *closed, const name *action);

/* False if malloc fails. */
bool declaration_add(declaration *self, byte_kind kind, const gpubuf_region *region);

/* Adds the region to the UNSEEN bytes of the watch's other declarations. */
void declaration_tell_of_unseen_write(const declaration *self, const gpubuf_region *region);

static inline bool declaration_is_alone(const declaration *self)
{
    return LIST_FIRST(&self->watch->declarations) == self && !LIST_NEXT(self, link);
}

/* Receives one run of bytes of an image. */
typedef void run_visitor(void *user, size_t offset, size_t bytes);

void visit_rows(const gpubuf_region *region, run_visitor *visit, void *user);

/* Visits the part of a region that is `kind` in no declaration but `ignored`. It cannot fail. */
void watch_visit_outside(const watch *self, const gpubuf_region *region, byte_kind kind,
                         const declaration *ignored, run_visitor *visit, void *user);

/* Likewise ignoring `self`, and also leaving out its UNSEEN bytes: all that its cancel puts back.
 */
void declaration_visit_restorable(const declaration *self, const gpubuf_region *region,
                                  byte_kind kind, run_visitor *visit, void *user);

/* Points the access into the watch's shadow, if it has one. */
void watch_redirect(const watch *self, gpubuf_access *access);

static inline copy_batch watch_batch(const watch *self, bool uploads)
{
    return (copy_batch){
        .services = self->check->services, .timeline = self->lane->timeline, .uploads = uploads};
}

#endif
