/* Early return for functions that have nothing to undo. */
#ifndef COMMON_TRY_H
#define COMMON_TRY_H

#include "common/compiler.h"

#include <gpubuf/types.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const gpubuf_status tried = (call);                                                        \
        if (UNLIKELY(tried != GPUBUF_OK)) {                                                        \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#endif
