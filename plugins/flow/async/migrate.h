/* Managed memory has one copy, so a move is a prefetch of the pages that were last elsewhere. */
#ifndef PLUGINS_FLOW_ASYNC_MIGRATE_H
#define PLUGINS_FLOW_ASYNC_MIGRATE_H

#include "plugins/flow/async/transfer.h"

/* Brings a hold's pages to its context's place. */
gpubuf_status migrate_unlocking(struct requester *requester, const struct hold *hold);

#endif
