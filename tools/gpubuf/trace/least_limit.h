/* Finds by bisection the least device_limit under which a trace completes. */
#ifndef TOOLS_GPUBUF_TRACE_LEAST_LIMIT_H
#define TOOLS_GPUBUF_TRACE_LEAST_LIMIT_H

#include <stdbool.h>
#include <stdint.h>

/* Plays the trace under a limit of that many bytes, and says whether it completed. */
typedef bool limit_trial(void *user, uint64_t limit);

/*
 * A multiple of the peak that completed, within `thousandths` of one that did not or is below the
 * peak. INFINITY if twice the peak is too little. Placement changes with the limit, so a limit a
 * little higher is not sure to complete.
 */
double least_limit(uint64_t peak_live_bytes, unsigned thousandths, limit_trial *completes,
                   void *user);

/* The bytes that were tried for a multiple that least_limit gave. */
uint64_t limit_in_bytes(uint64_t peak_live_bytes, double multiple);

#endif
