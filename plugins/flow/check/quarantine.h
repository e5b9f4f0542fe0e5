/* Host shadows whose actions have ended, kept for a while to see whether anything touches them. */
#ifndef PLUGINS_FLOW_CHECK_QUARANTINE_H
#define PLUGINS_FLOW_CHECK_QUARANTINE_H

#include "plugins/flow/check/checker.h"

typedef struct quarantine quarantine;

/* NULL if malloc fails. */
quarantine *quarantine_create(void);

/* Unmaps everything. NULL is allowed. */
void quarantine_destroy(quarantine *self);

/* Takes over whole pages of a private anonymous mapping, and empties them. */
void quarantine_admit(quarantine *self, void *start, size_t bytes, const pointer_owner *owner);

/*
 * True, once for each shadow, if it finds pages that were touched. Unless `thorough`, it looks at
 * the latest few shadows and one older one.
 */
bool quarantine_find(quarantine *self, bool thorough, pointer_owner *out);

#endif
