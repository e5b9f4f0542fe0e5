/* What the tests of the opencl strategy share. */
#ifndef TESTS_STRATEGY_OPENCL_SHARED_H
#define TESTS_STRATEGY_OPENCL_SHARED_H

#include "plugins/backend/opencl/program.h"
#include "tests/support/fixture.h"
#include "tests/support/support.h"

#include <gpubuf/inspect.h>

/* clang-format off */
#define PLAIN_STACK(each, ...)    each(opencl, __VA_ARGS__)
#define DISCRETE_STACK(each, ...) each(discrete_opencl, __VA_ARGS__)
#define BOTH_STACKS(...)          PLAIN_STACK(__VA_ARGS__) DISCRETE_STACK(__VA_ARGS__)
/* clang-format on */

static inline const gpubuf_strategy_stack *strategy_of(const fixture *here)
{
    const gpubuf_runtime_info *info = NULL;
    REQUIRE_OK(gpubuf_describe(here->runtime, &info));
    return info->services->strategy;
}

static inline gpubuf_queue queue_of(gpubuf_context *context)
{
    return (gpubuf_queue){.stream = gpubuf_context_stream(context)};
}

/* On DISCRETE_STACK, makes a call fail until this is called with "". */
static inline void keep_failing(const char *call)
{
    setenv("DISCRETE_FAILS", call, 1);
}

#endif
