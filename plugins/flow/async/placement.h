/* Giving each hold of a task a copy: the whole buffer where that fits, or else a window. */
#ifndef PLUGINS_FLOW_ASYNC_PLACEMENT_H
#define PLUGINS_FLOW_ASYNC_PLACEMENT_H

#include "plugins/flow/async/async.h"

/* How hard an attempt tries. */
enum effort {
    WITH_FREE_MEMORY,
    WITH_HEADROOM, /* the same, but it may take the headroom */
    BY_SPILLING,
    TIGHTLY /* by spilling, with only the declared bytes resident: this succeeds if anything can */
};

/* The attempts to place one task, all of whose holds are taken. */
struct placement {
    struct flow *flow;
    struct context *context;
    gpubuf_task *task;
    enum effort effort;

    /* Out. */
    bool is_short;              /* it failed for want of device memory, with nothing to spill */
    int device;                 /* which was short */
    bool met_capture;           /* see spill_result */
    bool shared_oversized_copy; /* it had to use a copy larger than it needs, which others held */

    size_t buffer_bytes;  /* of all its buffers together; zero until needed */
    size_t operand_bytes; /* likewise */
};

/* Gives every hold a copy. After a failure, only nested holds have one. */
gpubuf_status placement_attempt(struct placement *placement, enum effort effort);

/* The least device memory that the task could do with. */
size_t placement_bytes_needed(const struct placement *placement);

/* Whether some operand would get a window for the sole reason that room has to be made. */
bool placement_spilling_causes_window(struct placement *placement, size_t capacity);

/* After a success: fails if operands that overlap could not be given one copy. */
gpubuf_status placement_check_aliasing(const struct placement *placement);

#endif
