/* One line of progress on standard error. */
#ifndef TOOLS_GPUBUF_PROGRESS_H
#define TOOLS_GPUBUF_PROGRESS_H

#include <stddef.h>

/*
 * Says that step `done` + 1 of `total` begins. A terminal shows a bar that is redrawn in place;
 * anything else gets a line a step.
 */
void progress_show(size_t done, size_t total, const char *label);

/* Wipes the bar, if one is showing. Call it before printing. */
void progress_clear(void);

#endif
