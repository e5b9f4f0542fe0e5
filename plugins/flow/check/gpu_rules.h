/*
 * Calls that the upstream flow refuses only when the host and the device have bytes of their own.
 * Without a GPU they would succeed, and the program would first fail on a machine that has one.
 */
#ifndef PLUGINS_FLOW_CHECK_GPU_RULES_H
#define PLUGINS_FLOW_CHECK_GPU_RULES_H

#include "plugins/flow/check/findings.h"

/* Before a fix is made. */
gpubuf_status gpu_rules_check_fix(checker *check, const buffer_record *buffer,
                                  const fixed_address *fix);

/* The operation of the flow. `self` is the checker. */
gpubuf_status gpu_rules_free_device(void *self, gpubuf_lane *lane, gpubuf_storage *storage,
                                    const gpubuf_region *region, bool *freed);

#endif
