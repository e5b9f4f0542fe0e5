/* What the tests of the public calls share: a runtime with two contexts, and numbered words. */
#ifndef TESTS_UNIT_FIXTURE_H
#define TESTS_UNIT_FIXTURE_H

#include "common/compiler.h"
#include "tests/support/support.h"

enum {
    WORDS = 1024, /* in the usual buffer */
    BYTES = WORDS * WORD,
    FILLER = 0x7A7A7A7A, /* no word's number */
};

/* TEST_ON, and again under the check flow, which must find nothing; and once under sync. */
#define TEST_CHECKED_ON(stacks, suite, name)                                                       \
    STACK_TEST_BODY(suite, name);                                                                  \
    STACK_TEST(pool, suite, name, sync)                                                            \
    stacks(STACK_TEST, suite, name, check) stacks(STACK_TEST, suite, name, async)                  \
        STACK_TEST_BODY(suite, name)

typedef struct {
    const test_stack *stack;
    gpubuf_runtime *runtime;
    gpubuf_context *device, *host;
} world;

/* `settings` may be NULL. */
world open_world(const test_stack *stack, const char *const *settings);
void close_world(const world *here);

/* Releases each of the buffers, then closes. */
#define CLOSE_WORLD(here, ...) close_world_with(here, (gpubuf_buffer *[]){__VA_ARGS__, NULL})
void close_world_with(const world *here, gpubuf_buffer *const *buffers);

/* An array, to be freed, or a buffer written on the host, in which word i is i. */
uint32_t *new_numbers(size_t words);
gpubuf_buffer *new_numbered(const world *here, size_t words);

gpubuf_buffer *new_view(gpubuf_buffer *buffer, size_t offset, size_t length);
gpubuf_action *prepare(gpubuf_context *context, gpubuf_operand *operands, size_t count);

/* Fills each row of a prepared operand; or prepares it, does that and registers. */
void fill_rows(gpubuf_context *context, const gpubuf_operand *operand, uint32_t value);
void fill_operand(gpubuf_context *context, gpubuf_operand operand, uint32_t value);

/* Requires each word of a prepared operand to be its number, as the context's side sees it. */
void require_rows_numbered(gpubuf_context *context, const gpubuf_operand *operand);
/* The same as one action. */
void require_numbered(gpubuf_context *context, gpubuf_operand operand);

/* Requires `value` in the words that `changed` declares, and its number in every other. */
void require_numbered_but(gpubuf_operand changed, uint32_t value);

/* Requires the bytes moved each way since the runtime opened: none unless it is mirrored. Managed
   pages move by other rules, which are tested apart. */
#define REQUIRE_MOVED(here, up, down) require_moved_at(__FILE__, __LINE__, here, up, down)
void require_moved_at(const char *file, int line, const world *here, size_t up, size_t down);

#define REQUIRE_COUNTER(here, name, expected)                                                      \
    require_counter_at(__FILE__, __LINE__, here, name, expected)
void require_counter_at(const char *file, int line, const world *here, const char *name,
                        uint64_t expected);

/* From now on, keeps what is logged instead of printing it. */
void capture_log(void);
/* The lines so far, each ended by a newline. */
const char *captured_log(void);

#endif
