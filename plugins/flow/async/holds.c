/* Taking a task's holds all at once, and waiting in turn for those of others. */
#include "plugins/flow/async/holds.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/nesting.h"
#include "plugins/flow/async/orphans.h"

#include <stdlib.h>

struct hold_search holds_conflicting(const struct buffer *buffer, const gpubuf_region *region,
                                     bool writes)
{
    assert_locked(&buffer->lock);
    return (struct hold_search){buffer->holds, &buffer->indexed_holds,
                                uses_conflicting(region, writes), box_of(region)};
}

struct hold_search holds_conflicting_with(const struct hold *hold)
{
    struct hold_search search = holds_conflicting(hold->buffer, &hold->region, hold_writes(hold));
    search.box = hold_box(hold);
    return search;
}

/* For a hold whose region overlaps the box's bounds. */
static bool truly_overlaps(const struct hold *hold, const struct box *box)
{
    const struct box held = hold_box(hold);
    return (held.planes | box->planes) == 1 || box_planes_overlap(&held, box);
}

struct hold *holds_next(struct hold_search *search)
{
    while (search->next_listed) {
        struct hold *const hold = search->next_listed;
        search->next_listed = hold->next;
        if (use_search_matches(&search->uses, &hold->region, hold_writes(hold), hold->task->lane) &&
            truly_overlaps(hold, &search->box)) {
            return hold;
        }
    }
    for (struct use *use; (use = use_index_next(search->index, &search->uses));) {
        struct hold *const hold = CONTAINER_OF(use, struct hold, use);
        if (truly_overlaps(hold, &search->box)) {
            return hold;
        }
    }
    return NULL;
}

bool holds_list_admits(const struct buffer *buffer, const gpubuf_task *task,
                       const gpubuf_access *access)
{
    assert_locked(&buffer->lock);
    size_t count = 0;
    for (const struct hold *hold = buffer->holds; hold; hold = hold->next, count++) {
        if (hold->task != task && ((access->mode & GPUBUF_WRITE) || hold_writes(hold)) &&
            region_overlaps(&hold->region, &access->region)) {
            return false;
        }
    }
    return count < MOST_LISTED_HOLDS;
}

void hold_set_copy(struct flow *flow, struct context *context, struct hold *hold, struct copy *copy)
{
    assert_locked(&hold->buffer->lock);
    assert(!hold->copy || !copy);
    struct copy *const changed = copy ? copy : hold->copy;
    if (changed) {
        changed->hold_count = copy ? changed->hold_count + 1 : changed->hold_count - 1;
        hold->copy = copy;
        copy_users_changed(flow, context, changed);
    }
}

/* Moves the hold between its buffer's list, index and queue. */
static void set_state(struct hold *hold, enum hold_state state)
{
    struct buffer *const buffer = hold->buffer;
    assert_locked(&buffer->lock);
    if (hold->state == HOLD_LISTED) {
        struct hold **link = &buffer->holds;
        while (*link != hold) {
            link = &(*link)->next;
        }
        *link = hold->next;
    } else if (hold->state != HOLD_ABSENT) {
        use_index_remove(hold->state == HOLD_QUEUED ? &buffer->queued_holds
                                                    : &buffer->indexed_holds,
                         &hold->use);
    }
    hold->state = (uint8_t)state;
    if (state == HOLD_LISTED) {
        hold->next = buffer->holds;
        buffer->holds = hold;
    } else if (state != HOLD_ABSENT) {
        use_index_add(state == HOLD_QUEUED ? &buffer->queued_holds : &buffer->indexed_holds,
                      &hold->use, &hold->region, hold_writes(hold), hold->task->lane);
    }
    choose_path(buffer);
}

void hold_release(struct flow *flow, struct context *context, struct hold *hold)
{
    struct copy *const copy = hold->copy;
    set_state(hold, HOLD_ABSENT);
    sleepers_wake(&hold->sleepers);
    if (!copy) {
        return;
    }
    copy->hold_count--;
    copy_users_changed(flow, context, copy);

    /* A write on the host may have kept device copies from being saved there. */
    if (hold->buffer->set_aside_count && copy->place == GPUBUF_HOST && hold_writes(hold)) {
        struct copy_search search = copies_overlapping(hold->buffer, &hold->region);
        for (struct copy *other; (other = copies_next(&search));) {
            copy_users_changed(flow, context, other);
        }
    }
}

void holds_drop(struct flow *flow, gpubuf_task *task)
{
    struct context *const context = context_of(flow, task);
    for (struct hold *hold; (hold = holds_of(flow, task));) {
        task->state[flow->layer] = hold->sibling;
        word_lock_take(&hold->buffer->lock);
        task->held_abandoned = task->held_abandoned || hold->buffer->abandoned;
        hold_release(flow, context, hold);
        word_lock_drop(&hold->buffer->lock);
        hold_retire(context, hold);
    }
}

void holds_free_spare(struct context *context)
{
    while (context->spare_holds) {
        struct hold *const hold = context->spare_holds;
        context->spare_holds = hold->sibling;
        free(hold);
    }
}

/* Links the task's holds on each buffer, so that one turn at its lock deals with them all. */
static void link_by_buffer(struct hold *holds)
{
    const gpubuf_region any = region_between(0, 1);
    struct region_index firsts = {0}; /* only a map from buffers, which are its sets */
    for (struct hold *hold = holds; hold; hold = hold->sibling) {
        const uintptr_t buffer = (uintptr_t)hold->buffer;
        struct region_search search = region_search_of(&any, buffer, buffer);
        struct region_node *const found = region_index_next(&firsts, &search);
        hold->is_first_on_buffer = !found;
        hold->next_on_buffer = NULL;
        hold->group = NULL;
        if (found) {
            struct hold *const first = CONTAINER_OF(found, struct hold, scratch);
            hold->next_on_buffer = first->next_on_buffer;
            first->next_on_buffer = hold;
        } else if (hold->sibling) {
            region_index_add(&firsts, &hold->scratch, buffer, &any);
        }
    }
}

/* Extends a new hold to the planes that follow its access, and gives the last of them. */
static gpubuf_access *take_in_planes(struct hold *hold)
{
    const gpubuf_access *const end = hold->task->accesses + hold->task->count;
    gpubuf_access *const first = hold->access;
    gpubuf_access *last = first;
    while (last + 1 != end && (last[1].flags & GPUBUF_ACCESS_NEXT_PLANE)) {
        last++;
    }
    if (last != first) {
        hold->is_box = true;
        hold->box = (struct box){first->region, (size_t)(last - first) + 1,
                                 first[1].region.offset - first->region.offset};
        hold->region = box_bounds(&hold->box);
    }
    return last;
}

gpubuf_status holds_create(struct flow *flow, gpubuf_task *task)
{
    struct context *const context = context_of(flow, task);
    task->state[flow->layer] = NULL;
    for (gpubuf_access *access = task->accesses; access != task->accesses + task->count; access++) {
        if (!context->spare_holds && !(context->spare_holds = calloc(1, sizeof(struct hold)))) {
            holds_drop(flow, task);
            return fail_malloc(flow);
        }
        struct hold *const hold = hold_from_spare(
            context, task, access, buffer_of(flow, access->storage), holds_of(flow, task));
        task->state[flow->layer] = hold;
        hold->state = HOLD_ABSENT;
        hold->started = hold->nested = hold->record_at_once = false;
        hold->copy = NULL;
        hold->access = access;
        access = task->flags & GPUBUF_TASK_BOXES ? take_in_planes(hold) : access;
    }
    link_by_buffer(holds_of(flow, task));

    struct waiter *const waiter = &context->waiter;
    waiter->thread_holds_action = flow->services->thread_holds_action(flow->services);
    waiter->may_wait =
        !waiter->thread_holds_action && !(task->flags & (GPUBUF_ACTION_TRY | GPUBUF_TASK_PREFETCH));
    waiter->arrival = NOT_WAITING;
    waiter->retries = 0;
    waiter->block_bytes_seen = SIZE_MAX; /* unknown, so its first shortage counts as disturbed */
    return GPUBUF_OK;
}

/*
 * Another task's hold that this one must wait for, or NULL. Of those that are queued ahead it is
 * the last to have come, so that each prepare wakes only the next.
 */
static struct hold *find_blocker(const struct flow *flow, const struct hold *hold)
{
    const struct waiter *const waiter = &context_of(flow, hold->task)->waiter;
    struct hold *blocker = NULL;
    if (!waiter->thread_holds_action && !(hold->task->flags & GPUBUF_TASK_PREFETCH)) {
        const struct box wanted = hold_box(hold);
        uint64_t latest = 0;
        struct use_search search = uses_conflicting(&hold->region, hold_writes(hold));
        for (struct use *use; (use = use_index_next(&hold->buffer->queued_holds, &search));) {
            struct hold *const queued = CONTAINER_OF(use, struct hold, use);
            const uint64_t arrival = context_of(flow, queued->task)->waiter.arrival;
            if (latest <= arrival && arrival < waiter->arrival && truly_overlaps(queued, &wanted)) {
                latest = arrival;
                blocker = queued;
            }
        }
    }
    struct hold_search taken = holds_conflicting_with(hold);
    return blocker ? blocker : holds_next(&taken);
}

bool hold_has_blocker(const struct flow *flow, const struct hold *hold)
{
    assert_locked(&hold->buffer->lock);
    assert(hold->state == HOLD_ABSENT);
    return find_blocker(flow, hold) != NULL;
}

static void queue_on_buffer(struct flow *flow, struct hold *first)
{
    struct context *const context = context_of(flow, first->task);
    waiter_arrive(flow, &context->waiter);
    for (struct hold *hold = first; hold; hold = hold->next_on_buffer) {
        if (hold->state == HOLD_LISTED || hold->state == HOLD_INDEXED) {
            hold_release(flow, context, hold);
        }
        hold->copy = NULL;
        if (hold->state == HOLD_ABSENT) {
            set_state(hold, HOLD_QUEUED);
        }
    }
}

void holds_queue(struct flow *flow, gpubuf_task *task)
{
    for (struct hold *first = holds_of(flow, task); first;
         first = holds_first_on_buffer(first->sibling)) {
        word_lock_take(&first->buffer->lock);
        queue_on_buffer(flow, first);
        word_lock_drop(&first->buffer->lock);
    }
}

/* A hold of the task that cannot be taken, and why. */
struct conflict {
    const struct hold *wanted;
    struct hold *blocker; /* NULL: it is part of a capture, and not nested */
};

/*
 * Takes the task's holds on one buffer, or leaves them all absent. They are added only after all
 * have been checked, so that no search wades through the task's own.
 */
static struct conflict take_on_buffer(struct flow *flow, struct hold *first)
{
    const uint32_t flags = first->task->flags;
    for (struct hold *hold = first; hold; hold = hold->next_on_buffer) {
        set_state(hold, HOLD_ABSENT);
    }
    for (struct hold *hold = first; hold; hold = hold->next_on_buffer) {
        /* An outer hold has kept out every other context that could conflict. */
        hold->outer_copy = nesting_find_copy(hold);
        hold->nested = hold->outer_copy != NULL;
        struct hold *const blocker = hold->nested ? NULL : find_blocker(flow, hold);
        hold->is_skipped = blocker && (flags & GPUBUF_TASK_PREFETCH);
        if (!hold->nested && (flags & GPUBUF_TASK_CAPTURED)) {
            return (struct conflict){hold, NULL};
        }
        if (blocker && !hold->is_skipped) {
            return (struct conflict){hold, blocker};
        }
    }
    size_t listed = 0;
    for (const struct hold *hold = first->buffer->holds; hold; hold = hold->next) {
        listed++;
    }
    for (struct hold *hold = first; hold; hold = hold->next_on_buffer) {
        if (hold->is_skipped) {
            sleepers_wake(&hold->sleepers);
        } else {
            set_state(hold, listed++ < MOST_LISTED_HOLDS ? HOLD_LISTED : HOLD_INDEXED);
            hold_set_copy(flow, context_of(flow, hold->task), hold, hold->outer_copy);
        }
    }
    return (struct conflict){0};
}

static gpubuf_status refuse(const struct flow *flow, const struct conflict *conflict)
{
    const struct hold *const wanted = conflict->wanted;
    const char *const label = wanted->buffer->storage->label;
    if (!conflict->blocker) {
        return flow->services->fail(GPUBUF_ERROR_CAPTURING,
                                    "a captured action uses buffer \"%s\" beyond the outer action; "
                                    "declare it there, before gpubuf_context_begin_capture",
                                    label);
    }
    if (hold_is_orphaned(flow, conflict->blocker)) {
        return flow->services->fail(GPUBUF_ERROR_BUSY,
                                    "bytes %zu to %zu of buffer \"%s\" are held by an action whose "
                                    "thread has ended; register or cancel it from another",
                                    wanted->region.offset, region_end(&wanted->region), label);
    }
    return flow->services->fail(
        GPUBUF_ERROR_BUSY, "bytes %zu to %zu of buffer \"%s\" are %s%s", wanted->region.offset,
        region_end(&wanted->region), label,
        conflict->blocker->state == HOLD_QUEUED ? "awaited by an earlier prepare"
                                                : "held by an open action",
        wanted->task->flags & GPUBUF_ACTION_TRY
            ? ""
            : ", and this thread may not wait while it has one open itself; end that first, or "
              "nest in it with the same context and no stronger mode");
}

static void drop_skipped(struct flow *flow, gpubuf_task *task)
{
    struct hold *kept = holds_of(flow, task);
    for (struct hold **link = &kept; *link;) {
        struct hold *const hold = *link;
        if (hold->is_skipped) {
            *link = hold->sibling;
            hold_retire(context_of(flow, task), hold);
        } else {
            link = &hold->sibling;
        }
    }
    task->state[flow->layer] = kept;
    link_by_buffer(kept);
}

/* A task with an orphaned action in its way need not first wait for whoever else is. */
static gpubuf_status check_no_orphan_blocks(const struct flow *flow, const gpubuf_task *task)
{
    gpubuf_status status = GPUBUF_OK;
    for (const struct hold *hold = holds_of(flow, task); hold && status == GPUBUF_OK;
         hold = hold->sibling) {
        word_lock_take(&hold->buffer->lock);
        struct hold_search search = holds_conflicting_with(hold);
        struct hold *other = holds_next(&search);
        while (other && !hold_is_orphaned(flow, other)) {
            other = holds_next(&search);
        }
        status = other ? refuse(flow, &(struct conflict){hold, other}) : GPUBUF_OK;
        word_lock_drop(&hold->buffer->lock);
    }
    return status;
}

gpubuf_status holds_take(struct flow *flow, gpubuf_task *task)
{
    struct hold *first = holds_of(flow, task);
    uint64_t orphanings = 0;
    while (first) {
        if (first == holds_of(flow, task) && context_of(flow, task)->waiter.may_wait) {
            orphanings = flow->orphanings;
            TRY(orphanings ? check_no_orphan_blocks(flow, task) : GPUBUF_OK);
        }
        struct buffer *const buffer = first->buffer;
        word_lock_take(&buffer->lock);
        const struct conflict conflict = take_on_buffer(flow, first);
        if (!conflict.wanted) {
            word_lock_drop(&buffer->lock);
            first = holds_first_on_buffer(first->sibling);
            continue;
        }
        if (!conflict.blocker || !context_of(flow, task)->waiter.may_wait ||
            hold_is_orphaned(flow, conflict.blocker)) {
            const gpubuf_status status = refuse(flow, &conflict);
            word_lock_drop(&buffer->lock);
            return status;
        }
        struct hold_sleeper sleeper;
        hold_sleeper_add(flow, &sleeper, conflict.blocker, orphanings);
        queue_on_buffer(flow, first);
        word_lock_drop(&buffer->lock);
        holds_queue(flow, task);
        hold_sleeper_sleep(flow, &sleeper);
        first = holds_of(flow, task);
    }
    if (task->flags & GPUBUF_TASK_PREFETCH) {
        drop_skipped(flow, task);
    }
    return GPUBUF_OK;
}
