/* Copies between the checker's host images and a context's side, with few calls of the strategy. */
#ifndef PLUGINS_FLOW_CHECK_BATCH_H
#define PLUGINS_FLOW_CHECK_BATCH_H

#include <gpubuf/flow.h>

enum {
    BATCH_MOVES = 32 /* 1.5 KiB of stack; rows that are evenly spaced take one */
};

/* Start with the first three fields and zeros. Each end of all its runs is in one allocation. */
typedef struct copy_batch {
    const gpubuf_services *services;
    gpubuf_timeline *timeline; /* NULL if the CPU reaches the context's side */
    bool uploads;
    gpubuf_status status;
    size_t count;
    gpubuf_move moves[BATCH_MOVES];
} copy_batch;

void batch_add(copy_batch *batch, void *to, const void *from, size_t bytes);

/* Gives the first failure, after which nothing was copied. The images are not touched later. */
gpubuf_status batch_finish(copy_batch *batch);

#endif
