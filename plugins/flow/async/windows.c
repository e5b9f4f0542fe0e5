/* Grouping the holds that overlap, and finding a copy for each group. */
#include "plugins/flow/async/windows.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fixes.h"

/*
 * Up to this many holds, a group is exactly those that overlap each other. More could overlap in
 * too many pairs to look at, so each then joins any group whose window it overlaps.
 */
enum {
    MOST_GROUPED_EXACTLY = 64
};

/* While groups are being joined, `group` leads to the first hold in several steps. */
static struct hold *group_of(struct hold *hold)
{
    while (hold->group != hold) {
        hold->group = hold->group->group;
        hold = hold->group;
    }
    return hold;
}

static void join(struct hold *group, struct hold *other)
{
    if (group != other) {
        group->window = box_around(&group->window, &other->window, group->buffer->storage->bytes);
        group->last_in_group->next_in_group = other;
        group->last_in_group = other->last_in_group;
        other->group = group;
    }
}

static bool serves_group(const struct copy *copy, const struct hold *group)
{
    for (const struct hold *hold = group; hold; hold = hold->next_in_group) {
        const struct box box = hold_box(hold);
        if (!copy_serves_box(copy, &box)) {
            return false;
        }
    }
    return true;
}

bool windows_would_serve(const struct box *window, const struct hold *group)
{
    struct copy imagined = {.extent = box_bounds(window)};
    if (window->planes > 1) {
        imagined.box = *window;
    }
    return serves_group(&imagined, group);
}

/* A window on the host is of the bounds, so those must do too. */
static bool window_serves_group(const struct hold *group)
{
    const struct copy of_bounds = {.extent = box_bounds(&group->window)};
    return serves_group(&of_bounds, group) &&
           (group->window.planes == 1 || windows_would_serve(&group->window, group));
}

void windows_group(struct hold *first_on_buffer)
{
    assert(first_on_buffer->is_first_on_buffer);
    if (first_on_buffer->group) {
        return;
    }
    size_t count = 0;
    for (const struct hold *hold = first_on_buffer; hold; hold = hold->next_on_buffer) {
        count++;
    }
    const bool exactly = count <= MOST_GROUPED_EXACTLY;
    struct region_index earlier = {0};
    for (struct hold *hold = first_on_buffer; hold; hold = hold->next_on_buffer) {
        hold->group = hold->last_in_group = hold;
        hold->next_in_group = NULL;
        const struct box held = hold_box(hold);
        hold->window = held;
        struct region_search search = region_search_of(&hold->region, 0, 0);
        for (struct region_node *node; (node = region_index_next(&earlier, &search));) {
            struct hold *const other = CONTAINER_OF(node, struct hold, scratch);
            const struct box found = exactly ? hold_box(other) : group_of(other)->window;
            if (!box_overlaps(&found, &held)) {
                continue;
            }
            join(group_of(other), group_of(hold));
            if (!exactly) {
                region_index_remove(&earlier, node);
            }
        }
        if (hold->next_on_buffer) {
            const gpubuf_region bounds = box_bounds(exactly ? &held : &group_of(hold)->window);
            region_index_add(&earlier, &hold->scratch, 0, &bounds);
        }
    }
    /* In a tile, the rows of a hold with another stride might not be a constant pitch apart. */
    for (struct hold *hold = first_on_buffer; hold; hold = hold->next_on_buffer) {
        if (hold->group == hold && hold->next_in_group && !window_serves_group(hold)) {
            const gpubuf_region bounds = box_bounds(&hold->window);
            hold->window = (struct box){region_span(&bounds), 1, 0};
        }
    }
}

bool windows_group_lacks_copy(const struct hold *group)
{
    const struct hold *hold = group;
    while (hold && hold->copy) {
        hold = hold->next_in_group;
    }
    return hold != NULL;
}

/* Later is better. */
enum preference {
    UNSUITABLE,
    WINDOW,
    WHOLE,
    FIXED,          /* so that actions get the address that the program has */
    GIVEN_BEFORE,   /* so that asking for an address again makes that very one current */
    USED_BY_NESTED, /* so that the group aliases */
};

static enum preference preference_for(const struct copy *copy, const struct hold *group)
{
    for (const struct hold *hold = group; hold; hold = hold->next_in_group) {
        if (hold->copy == copy) {
            return USED_BY_NESTED;
        }
    }
    if (copy->fix_count) {
        return fixes_have_given(group, copy) ? GIVEN_BEFORE : FIXED;
    }
    if (copy_is_whole(copy)) {
        return WHOLE;
    }
    /* The host addresses of a buffer's views must all lie in one host side. */
    const bool needs_whole = copy->place == GPUBUF_HOST && (group->task->flags & GPUBUF_TASK_FIXES);
    return needs_whole ? UNSUITABLE : WINDOW;
}

struct copy *windows_find(const struct hold *group, int place, bool tight)
{
    if (!group->buffer->copy_count) {
        return NULL;
    }
    struct copy *best = NULL;
    enum preference best_preference = UNSUITABLE;
    struct copy_search search = copies_overlapping(group->buffer, &group->region);
    for (struct copy *copy; (copy = copies_next(&search));) {
        if (copy->place != place || !serves_group(copy, group) ||
            (tight && copy_is_oversized(copy, &group->window) && !copy->hold_count)) {
            continue;
        }
        const enum preference preference = preference_for(copy, group);
        if (preference > best_preference) {
            best = copy;
            best_preference = preference;
        }
    }
    return best;
}

bool windows_group_is_split(const struct hold *group)
{
    const struct hold *in_another_copy = group;
    while (in_another_copy && in_another_copy->copy == group->copy) {
        in_another_copy = in_another_copy->next_in_group;
    }
    for (const struct hold *a = in_another_copy ? group : NULL; a; a = a->next_in_group) {
        for (const struct hold *b = a->nested ? group : NULL; b; b = b->next_in_group) {
            const struct box boxes[] = {hold_box(a), hold_box(b)};
            if (a->copy != b->copy && ((a->mode | b->mode) & GPUBUF_WRITE) &&
                box_overlaps(&boxes[0], &boxes[1])) {
                return true;
            }
        }
    }
    return false;
}
