/* What the tests of the `check` flow share. */
#ifndef TESTS_FLOW_CHECK_BENCH_H
#define TESTS_FLOW_CHECK_BENCH_H

#include "tests/support/fixture.h"
#include "tests/support/support.h"

/* A checked runtime, with one numbered buffer labelled "grid". */
typedef struct {
    test_stack stack;
    fixture here;
    gpubuf_buffer *grid;
} bench;

static inline const bench *open_bench(const test_stack *stack, const char *const *settings)
{
    static bench made;
    made.stack = *stack;
    made.stack.flow = FLOW_check;
    capture_log();
    made.here = open_fixture(&made.stack, settings);
    made.grid = new_numbered(&made.here, WORDS);
    ASSERT_OK(gpubuf_buffer_set_label(made.grid, "grid"));
    return &made;
}

static inline void close_bench(const bench *at, uint64_t findings)
{
    REQUIRE_COUNTER(&at->here, "check_findings", findings);
    CLOSE_FIXTURE(&at->here, at->grid);
}

static inline gpubuf_action *begin_step(gpubuf_context *context, gpubuf_operand *operand)
{
    gpubuf_action *action = NULL;
    ASSERT_OK(gpubuf_prepare_action_with(context, operand, 1, 0, "step", &action));
    return action;
}

/* An action that declares one operand, then fills `words` from `first` past its pointer. */
static inline gpubuf_status step(gpubuf_context *context, gpubuf_operand operand, ptrdiff_t first,
                                 size_t words)
{
    gpubuf_action *action = begin_step(context, &operand);
    kernel_fill(context, (uint32_t *)operand.pointer + first, FILLER, words);
    return gpubuf_register_action(action);
}

#define ASSERT_FINDING(call, text)                                                                 \
    do {                                                                                           \
        ASSERT_ERROR(call, GPUBUF_ERROR_CHECK, text);                                              \
        cr_assert(strstr(captured_log(), text), "not logged: %s", text);                           \
    } while (0)

#define STALE "a pointer to buffer \"grid\" was used after action \"step\" had ended"

#endif
