/* Finding the open holds that a new one nests in. */
#include "plugins/flow/async/nesting.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/holds.h"

/* The holds of the same context that overlap this one. */
static struct hold_search search_around(const struct hold *inner)
{
    const struct buffer *const buffer = inner->buffer;
    assert_locked(&buffer->lock);
    return (struct hold_search){buffer->holds, &buffer->indexed_holds,
                                uses_owned_by(&inner->region, inner->task->lane)};
}

static bool can_nest_in(const struct hold *inner, const struct hold *outer)
{
    /* Fixing touches no byte, so an output can be fixed inside the action that writes it. */
    const gpubuf_mode needed =
        inner->task->flags & GPUBUF_TASK_FIXES ? inner->mode & GPUBUF_WRITE : inner->mode;
    return (outer->mode & needed) == needed && copy_serves(outer->copy, &inner->region);
}

/* Whether the outer holds in one copy contain the inner one between them. */
static bool contain_together(const struct hold *inner, const struct copy *copy)
{
    ranges held = {0};
    bool ok = true;
    struct hold_search search = search_around(inner);
    for (const struct hold *outer; ok && (outer = holds_next(&search));) {
        if (outer->copy == copy && can_nest_in(inner, outer)) {
            ok = ranges_add(&held, &outer->region);
        }
    }
    ok = ok && ranges_cover(&held, &inner->region);
    ranges_clear(&held);
    return ok;
}

struct copy *nesting_find_copy(const struct hold *inner)
{
    struct copy *partial = NULL;
    struct hold_search search = search_around(inner);
    for (const struct hold *outer; (outer = holds_next(&search));) {
        if (can_nest_in(inner, outer)) {
            if (region_contains(&outer->region, &inner->region)) {
                return outer->copy;
            }
            partial = partial ? partial : outer->copy;
        }
    }
    return partial && contain_together(inner, partial) ? partial : NULL;
}
