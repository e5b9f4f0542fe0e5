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
                                uses_owned_by(&inner->region, inner->task->lane), hold_box(inner)};
}

static bool can_nest_in(const struct hold *inner, const struct hold *outer)
{
    /* Fixing touches no byte, so an output can be fixed inside the action that writes it. */
    const gpubuf_mode needed =
        inner->task->flags & GPUBUF_TASK_FIXES ? inner->mode & GPUBUF_WRITE : inner->mode;
    const struct box wanted = hold_box(inner);
    return (outer->mode & needed) == needed && copy_serves_box(outer->copy, &wanted);
}

/* Whether the outer holds in one copy contain the inner one between them. */
static bool contain_together(const struct hold *inner, const struct copy *copy)
{
    ranges held = {0};
    bool ok = true;
    struct hold_search search = search_around(inner);
    for (const struct hold *outer; ok && (outer = holds_next(&search));) {
        if (outer->copy == copy && can_nest_in(inner, outer)) {
            const struct box box = hold_box(outer);
            ok = box_add_to_set(&box, &held);
        }
    }
    ok = ok && box_is_in_set(&search.box, &held);
    ranges_clear(&held);
    return ok;
}

struct copy *nesting_find_copy(const struct hold *inner)
{
    struct copy *partial = NULL;
    struct hold_search search = search_around(inner);
    for (const struct hold *outer; (outer = holds_next(&search));) {
        if (can_nest_in(inner, outer)) {
            const struct box box = hold_box(outer);
            if (box_contains(&box, &search.box)) {
                return outer->copy;
            }
            partial = partial ? partial : outer->copy;
        }
    }
    return partial && contain_together(inner, partial) ? partial : NULL;
}
