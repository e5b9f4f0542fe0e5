/* Ends a consumer's program when a call fails. */
#ifndef CONSUMER_MUST_H
#define CONSUMER_MUST_H

#include <gpubuf/gpubuf.h>

#include <stdio.h>
#include <stdlib.h>

static inline void must(gpubuf_status status)
{
    if (status != GPUBUF_OK) {
        fprintf(stderr, "%s\n", gpubuf_last_error());
        exit(EXIT_FAILURE);
    }
}

#endif
