/* The fixture of every test of the public calls: a runtime, a host context, and contexts on
   device 0. It needs no test framework, and every function aborts on failure. */
#ifndef TESTS_SUPPORT_FIXTURE_H
#define TESTS_SUPPORT_FIXTURE_H

#include "common/compiler.h"
#include "tests/support/driver.h"
#include "tests/support/kernels.h"
#include "tests/support/require.h"
#include "tests/support/stacks.h"

enum {
    WORDS = 1024, /* in the usual buffer */
    BYTES = WORDS * WORD,
    FILLER = 0x7A7A7A7A, /* no word's number */
    STREAMS = 4,
};

typedef struct {
    const test_stack *stack;
    gpubuf_runtime *runtime;
    gpubuf_context *host;
    union {
        gpubuf_context *device;      /* another name for on[0] */
        gpubuf_context *on[STREAMS]; /* each has a stream of its own */
    };
} fixture;

/* With one device context, or with STREAMS of them. `settings` may be NULL. */
fixture open_fixture(const test_stack *stack, const char *const *settings);
fixture open_fixture_with_streams(const test_stack *stack, const char *const *settings);

void release_fixture_contexts(const fixture *self);
/* Releases the contexts, closes the runtime and checks for leaks. */
void close_fixture(const fixture *self);
/* The same, after releasing each of the buffers. */
#define CLOSE_FIXTURE(self, ...) close_fixture_with(self, (gpubuf_buffer *[]){__VA_ARGS__, NULL})
void close_fixture_with(const fixture *self, gpubuf_buffer *const *buffers);

/* Contexts */

/* A context on the caller's stream, with more GPUBUF_CONTEXT_ flags. */
gpubuf_context *new_borrower(const fixture *self, gpubuf_stream stream, uint32_t flags);

/* stall() and resume() for a stream whose memory is freed meanwhile. Without a pool a free
   blocks, so there the work is only late. */
void hold_back(const fixture *self, gpubuf_context *context);
void let_go(const fixture *self, gpubuf_context *context);

/* Blocks, buffers and actions */

void *new_block(gpubuf_context *context, size_t bytes);
/* Requires the context to be given `block`, of BYTES, again; then overwrites and frees it. */
void reuse_block(gpubuf_context *context, const void *block);

/* A buffer of WORDS that the context has filled. */
gpubuf_buffer *new_filled(gpubuf_context *context, uint32_t value);
gpubuf_buffer *new_view(gpubuf_buffer *buffer, size_t offset, size_t length);
/* Requires every word to be `value`, and releases the buffer. */
void check_and_release(gpubuf_buffer *buffer, uint32_t value);

/* Each leaves its action open. begin_fill() also fills its operand, which is contiguous. */
gpubuf_action *prepare(gpubuf_context *context, gpubuf_operand *operands, size_t count);
gpubuf_action *open_action(gpubuf_context *context, gpubuf_operand operand);
gpubuf_action *begin_fill(gpubuf_context *context, gpubuf_operand operand, uint32_t value);

/* Numbered words */

/* An array, to be freed, or a buffer written on the host, in which word i is i. */
uint32_t *new_numbers(size_t words);
gpubuf_buffer *new_numbered(const fixture *here, size_t words);

/* Fills each row of a prepared operand; or prepares it, does that and registers. */
void fill_rows(gpubuf_context *context, const gpubuf_operand *operand, uint32_t value);
void fill_operand(gpubuf_context *context, gpubuf_operand operand, uint32_t value);

/* Requires each word of a prepared operand to be its number, as the context's side sees it. */
void require_rows_numbered(gpubuf_context *context, const gpubuf_operand *operand);
/* The same as one action. */
void require_numbered(gpubuf_context *context, gpubuf_operand operand);

/* Requires `value` in the words that `changed` declares, and its number in every other. */
void require_numbered_but(gpubuf_operand changed, uint32_t value);

/* Counters */

/* Requires the bytes moved each way since the runtime opened: none unless it is mirrored. Managed
   pages move by other rules, which are tested apart. */
#define REQUIRE_MOVED(here, up, down) require_moved_at(__FILE__, __LINE__, here, up, down)
void require_moved_at(const char *file, int line, const fixture *here, size_t up, size_t down);

#define REQUIRE_COUNTER(here, name, expected)                                                      \
    require_counter_at(__FILE__, __LINE__, here, name, expected)
void require_counter_at(const char *file, int line, const fixture *here, const char *name,
                        uint64_t expected);

#endif
