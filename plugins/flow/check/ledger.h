/* The `check` flow's account of each storage: which bytes have values, and which addresses are out.
 */
#ifndef FLOW_CHECK_LEDGER_H
#define FLOW_CHECK_LEDGER_H

#include "plugins/flow/check/checker.h"

/* Operations of the flow. `self` is the checker. */
gpubuf_status ledger_attach(void *self, gpubuf_storage *storage);
void ledger_detach(void *self, gpubuf_storage *storage);
gpubuf_status ledger_discard(void *self, gpubuf_task *task);
gpubuf_status ledger_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token);
void ledger_unfix(void *self, gpubuf_storage *storage, void *token);
void *ledger_peek_host(void *self, gpubuf_storage *storage);
gpubuf_status ledger_replace_host(void *self, gpubuf_storage *storage,
                                  const gpubuf_wrapped *wrapped);

void ledger_mark_written(checker *check, ledger *book, const gpubuf_region *region);

/* True, with its offset, if some byte of the region has no value. */
bool ledger_find_unwritten(checker *check, const ledger *book, const gpubuf_region *region,
                           size_t *offset);

/* The union of the modes of the raw addresses that are out. */
unsigned ledger_raw_modes(checker *check, const ledger *book);

/* Reports the buffers that are still live. */
void report_leaked_buffers(checker *check, verdict *result);

#endif
