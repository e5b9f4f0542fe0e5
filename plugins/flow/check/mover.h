/* Copies between the checker's host images and a context's side, in batches. */
#ifndef FLOW_CHECK_MOVER_H
#define FLOW_CHECK_MOVER_H

#include <gpubuf/flow.h>

enum {
    MOVER_BATCH = 32
};

/* Start with the first three fields and zeros. Each end of all its runs is in one allocation. */
typedef struct mover {
    const gpubuf_services *services;
    gpubuf_timeline *timeline; /* NULL if the CPU reaches the context's side */
    bool uploads;
    gpubuf_status status;
    size_t count;
    gpubuf_move moves[MOVER_BATCH];
} mover;

/* Runs come in rising order. */
void mover_add(mover *batch, void *to, const void *from, size_t bytes);

/* Gives the first failure. The images are not touched after it returns. */
gpubuf_status mover_finish(mover *batch);

#endif
