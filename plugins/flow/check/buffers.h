/* What the `check` flow knows of each buffer: the bytes that have values, and its raw addresses. */
#ifndef PLUGINS_FLOW_CHECK_BUFFERS_H
#define PLUGINS_FLOW_CHECK_BUFFERS_H

#include "plugins/flow/check/findings.h"

/* Operations of the flow. `self` is the checker. */
gpubuf_status buffer_attach(void *self, gpubuf_storage *storage);
void buffer_detach(void *self, gpubuf_storage *storage);
gpubuf_status buffer_discard(void *self, gpubuf_task *task);
gpubuf_status buffer_fix(void *self, gpubuf_task *task, gpubuf_mode mode, void **token);
void buffer_unfix(void *self, gpubuf_storage *storage, void *token);
gpubuf_status buffer_resize(void *self, gpubuf_task *task, size_t bytes);
void *buffer_peek_host(void *self, gpubuf_storage *storage);
gpubuf_status buffer_replace_host(void *self, gpubuf_storage *storage,
                                  const gpubuf_wrapped *wrapped);

void buffer_mark_written(checker *check, buffer_record *buffer, const gpubuf_region *region);

/* True, with its offset, if some byte of the region has no value. */
bool buffer_find_unwritten(checker *check, const buffer_record *buffer, const gpubuf_region *region,
                           size_t *offset);

/* GPUBUF_READ if the program may use an address outside actions, and GPUBUF_WRITE to write. */
unsigned buffer_raw_modes(checker *check, const buffer_record *buffer);

/* Reports the buffers that are still live. */
void report_leaked_buffers(checker *check, finding *first);

#endif
