/* What the cells of a trace mean. Each parser returns NULL, or what is wrong with the text. */
#ifndef TOOLS_GPUBUF_TRACE_CELLS_H
#define TOOLS_GPUBUF_TRACE_CELLS_H

#include <stdint.h>

typedef enum trace_action {
    ACTION_ALLOCATE,
    ACTION_FREE,
    ACTION_FAILURE,
} trace_action;

const char *cell_action(const char *text, trace_action *out);

/* A pointer or a stream: hexadecimal, with or without 0x, or "(nil)". */
const char *cell_handle(const char *text, uint64_t *out);

/* A count of bytes, perhaps with digit groups or a fraction of zeros after `decimal_mark`. */
const char *cell_size(const char *text, char decimal_mark, uint64_t *out);

#endif
