/* Plays a trace through gpubuf_malloc and gpubuf_free, with a context for each of its streams. */
#ifndef TOOLS_GPUBUF_TRACE_PLAYER_H
#define TOOLS_GPUBUF_TRACE_PLAYER_H

#include "tools/gpubuf/trace/trace.h"

#include <gpubuf/context.h>

typedef struct player {
    const trace *trace;
    gpubuf_context **contexts;
    void **blocks;   /* by slot */
    size_t position; /* the next event; after a failure, the one that failed */
    double seconds;  /* spent in player_advance since the start of this pass */
} player;

/* Every event is played on `device`. On failure there is nothing to close. */
gpubuf_status player_open(player *self, gpubuf_runtime *runtime, int device, const trace *played);

/* Plays the events before `end`. */
gpubuf_status player_advance(player *self, size_t end);

/* Frees the blocks that are live, so that another pass can start. */
void player_rewind(player *self);

void player_close(player *self);

#endif
