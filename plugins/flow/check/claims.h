/* What one context's open actions have declared of one storage, and how those claims overlap. */
#ifndef PLUGINS_FLOW_CHECK_CLAIMS_H
#define PLUGINS_FLOW_CHECK_CLAIMS_H

#include <gpubuf/flow.h>

/* One access of an open action. Offsets count from the start of the margin before the storage. */
typedef struct claim {
    struct claim *next;
    struct watch *watch;
    gpubuf_region region;
    gpubuf_region zone; /* the region with the guard bytes around its rows; or no rows at all */
    gpubuf_mode mode;
    bool loaded; /* its contents are in the watch's `expected` */
    bool cancelled;
    unsigned char *pointer; /* the upstream flow's */
    size_t pitch;           /* at `pointer` */
} claim;

/* What some claim says of a byte. */
enum {
    BYTE_HELD = 1,      /* it is declared */
    BYTE_WRITABLE = 2,  /* for writing, by an action that is not being cancelled */
    BYTE_OVERWRITE = 4, /* as GPUBUF_WRITE */
    BYTE_WATCHED = 8,   /* it is in a zone */
};

/* Walks a region in runs whose bytes all have the same BYTE_ bits. */
typedef struct piece {
    size_t offset, bytes;
    unsigned bits;
    /* The walk's own. */
    const claim *claims;
    const gpubuf_region *region;
    size_t row;
} piece;

/* for (piece each = pieces_of(claims, region); piece_next(&each);) */
piece pieces_of(const claim *claims, const gpubuf_region *region);
bool piece_next(piece *each);

/* The region grown by `margin` on both sides of each row. */
gpubuf_region zone_around(const gpubuf_region *region, size_t margin);

/* Where the upstream flow keeps a byte of the claim's region. */
unsigned char *claim_address(const claim *owner, size_t offset);

#endif
