/*
 * Watching one storage while one context has actions open on it.
 *
 * The actions get a shadow where one can be had: declared bytes are copied into it, with poison
 * around them, and declared writes are copied back. Otherwise they work in place, where only the
 * declared bytes can be compared.
 */
#ifndef PLUGINS_FLOW_CHECK_WATCH_H
#define PLUGINS_FLOW_CHECK_WATCH_H

#include "plugins/flow/check/claims.h"
#include "plugins/flow/check/shadow.h"

typedef struct watch {
    struct watch *next; /* of the same lane */
    checker *check;
    buffer_record *buffer;
    gpubuf_lane *lane;
    claim *claims;
    shadow *copy;            /* NULL in place */
    unsigned char *expected; /* an image, laid out as a shadow, of what the zones should hold */
    unsigned char *found;    /* another, of what they do hold */
    gpubuf_region used;      /* one row that bounds every zone so far */
    uint64_t seed;           /* of its poison */
    bool has_poison;         /* some GPUBUF_WRITE claim was poisoned */
} watch;

/* The lane's watch of a storage, or NULL. */
watch *watch_find(const checker *check, const gpubuf_lane *lane, const gpubuf_storage *storage);

/* Points the access into the watch's shadow, if it has one. */
void watch_redirect(const watch *watched, gpubuf_access *access);

/*
 * Starts watching an access that the upstream flow has prepared. Unless `operand->watch` is left
 * NULL, even a failed call must be followed by claim_close().
 */
gpubuf_status claim_open(checker *check, gpubuf_lane *lane, gpubuf_access *access, claim *operand);

/* Brings the claim's zone into `found`, behind the work on the lane's stream. */
gpubuf_status claim_fetch(const claim *operand);

/* Makes what was fetched of the claim's region the contents. */
gpubuf_status claim_publish(const claim *operand);

/* Puts the contents back where a cancelled claim has poisoned them. */
gpubuf_status claim_restore(const claim *operand);

void claim_close(claim *operand, const name *action);

#endif
