/* NVTX ranges and marks in the domain "gpubuf", for Nsight. Nothing if built without NVTX. */
#ifndef PLUGINS_FLOW_TIMELINE_NVTX_H
#define PLUGINS_FLOW_TIMELINE_NVTX_H

#include <stdint.h>

/* A range that may end out of order, and on any thread. */
uint64_t nvtx_start(const char *text);
void nvtx_end(uint64_t range);

/* A range that nests, on this thread. */
void nvtx_push(const char *text);
void nvtx_pop(void);

void nvtx_mark(const char *text);

#endif
