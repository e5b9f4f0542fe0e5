/* `hooks CASE PAIRS` makes so many warm pairs of an allocation and a free, for hooks.py to count.
 */
#include "tests/support/fixture.h"
#include "tests/support/process.h"

#include <gpubuf/hooks.h>

#include <string.h>

enum {
    LIVE = 64, /* blocks; each pair frees the oldest */
    FEW_SIZES = 16,
    MANY_SIZES = 256 /* more than a stream keeps blocks */
};

static gpubuf_context *context;
static gpubuf_stream stream;
static size_t sizes; /* how many, evenly up to 64 KiB */

typedef void *replace_block(void *old, size_t bytes);

static void *by_context(void *old, size_t bytes)
{
    REQUIRE_OK(gpubuf_free(context, old));
    REQUIRE_OK(gpubuf_malloc(context, bytes, &old));
    return old;
}

static void *by_request(void *old, size_t bytes)
{
    const gpubuf_hooks_request request = {
        .bytes = bytes, .stream = stream, .flags = GPUBUF_HOOKS_STREAM_LASTS};
    void *tag = NULL;
    REQUIRE_OK(gpubuf_hooks_deallocate(old, &tag));
    REQUIRE_OK(gpubuf_hooks_allocate(&request, &old));
    return old;
}

static void *as_torch(void *old, size_t bytes)
{
    gpubuf_torch_free(old, bytes, 0, stream);
    return gpubuf_torch_malloc(bytes, 0, stream);
}

static void churn(replace_block *replace, size_t pairs)
{
    static void *blocks[LIVE];
    for (size_t i = 0; i < pairs; i++) {
        blocks[i % LIVE] = replace(blocks[i % LIVE], (1 + i * 7 % sizes) * (64 * KIB / sizes));
    }
}

/* Callgrind counts within this function, which it finds by name. */
static NOT_INLINED void measured_part(replace_block *replace, size_t pairs)
{
    churn(replace, pairs);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        replace_block *replace;
        bool is_on_side_stream, is_kept;
        size_t sizes;
    } cases[] = {{"bare", by_context, false, false, FEW_SIZES},
                 {"request", by_request, true, false, FEW_SIZES},
                 {"default", as_torch, false, false, FEW_SIZES},
                 {"kept", as_torch, true, true, FEW_SIZES},
                 {"may_die", as_torch, true, false, FEW_SIZES},
                 {"may_die_and_misses", as_torch, true, false, MANY_SIZES}};
    REQUIRE(argc == 3, "usage: hooks CASE PAIRS");
    size_t chosen = 0;
    while (strcmp(argv[1], cases[chosen].name) != 0) {
        REQUIRE(++chosen < COUNT_OF(cases), "there is no case '%s'", argv[1]);
    }
    sizes = cases[chosen].sizes;
    gpubuf_runtime *runtime = NULL;
    REQUIRE_OK(gpubuf_hooks_runtime(&runtime));
    context = new_context(runtime, 0);
    stream = cases[chosen].is_on_side_stream ? new_stream(context) : NULL;
    if (cases[chosen].is_kept) {
        REQUIRE_OK(gpubuf_hooks_keep_stream(0, stream));
    }
    churn(cases[chosen].replace, (size_t)4 * LIVE);
    measured_part(cases[chosen].replace, parse_number(argv[2]));
    return 0;
}
