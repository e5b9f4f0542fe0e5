/* Managed memory has one copy, so a move is a prefetch of the pages that were last elsewhere. */
#ifndef ASYNC_MIGRATE_H
#define ASYNC_MIGRATE_H

#include "transfer.h"

/* With the buffer's lock held: brings a hold's pages to its lane's place. */
gpubuf_status migrate(struct mover *mover, const struct hold *hold);

#endif
