/* One copy, as every cuMemcpy function describes it. */
#ifndef TESTS_STANDIN_SRC_TRANSFER_H
#define TESTS_STANDIN_SRC_TRANSFER_H

#include "tests/standin/src/stream.h"

struct copy_side {
    uintptr_t address;
    size_t pitch;
    bool device_only; /* the call says it is a device pointer, so pageable memory is refused */
};

struct copy {
    struct copy_side to, from;
    size_t bytes, rows;
    bool synchronous;
    bool reads_at_once; /* the source may be reused when the call returns, whatever it is */
    size_t batch_position;
};

CUresult copy_check(const struct copy *copy, CUcontext context);
/* Checks and queues the copy, and waits where the real driver would. */
CUresult copy_submit(const struct copy *copy, CUstream stream);

#endif
