/*
 * In a loop, the least recently used copy is the very one that is needed next. So the victim is the
 * first of these that there is:
 *
 *     1. a copy that has not been used for two passes
 *     2. one that the schedule spills, the longest unused first
 *     3. one that has not been used for a pass; its step may only have been skipped
 *     4. the one whose next use is furthest; never for a guess, which can wait instead
 *
 * All of it runs under the watch's lock, and takes one buffer's lock at a time. 1 and 3 take the
 * device's lock too, in victim_least_recent.
 */
#include "plugins/flow/async/loop_victim.h"

#include "plugins/flow/async/watch.h"

struct choosing {
    struct flow *flow;
    struct context *context;
    int device;
    struct victim_search *search;
    struct watch *watch;

    const struct loop_use *furthest; /* so far */
    size_t distance;                 /* to its next use */
};

/* Each of the functions that give a copy gives it with its buffer's lock taken, or gives NULL. */
static struct copy *unused_for(const struct choosing *choosing, size_t passes)
{
    const struct advice *const advice = &choosing->watch->advice;
    struct copy *const oldest =
        victim_least_recent(choosing->flow, choosing->context, choosing->device, choosing->search);
    const uint64_t watched_at = oldest ? oldest->watched_at : 0;
    if (watched_at && advice->now - watched_at + 1 <= passes * advice->forecast.length) {
        word_lock_drop(&oldest->buffer->lock);
        return NULL;
    }
    return oldest;
}

static struct copy *copy_if_it_may_go(const struct choosing *choosing, const struct loop_use *use)
{
    struct buffer *const buffer = watch_lock_buffer(choosing->watch, use);
    if (!buffer) {
        return NULL;
    }
    struct copy *const copy = watch_find_copy(buffer, choosing->device, use);
    if (copy && victim_obstacle(copy) == OBSTACLE_NONE &&
        !victim_is_kept_by_capture(copy, choosing->search)) {
        return copy;
    }
    word_lock_drop(&buffer->lock);
    return NULL;
}

static struct copy *scheduled_to_leave(const struct choosing *choosing)
{
    struct copy *victim = NULL;
    for (struct loop_use use; !victim && advice_take_leaving(&choosing->watch->advice, &use);) {
        victim = copy_if_it_may_go(choosing, &use);
    }
    return victim;
}

static void keep_if_further(void *user, const struct loop_use *use, size_t distance)
{
    struct choosing *const choosing = user;
    const bool is_further = !choosing->furthest || distance > choosing->distance;
    const struct copy *const copy = is_further ? copy_if_it_may_go(choosing, use) : NULL;
    if (copy) {
        word_lock_drop(&copy->buffer->lock);
        choosing->furthest = use;
        choosing->distance = distance;
    }
}

static struct copy *needed_last(struct choosing *choosing)
{
    advice_each_copy(&choosing->watch->advice, keep_if_further, choosing);
    return choosing->furthest ? copy_if_it_may_go(choosing, choosing->furthest) : NULL;
}

struct copy *loop_victim_choose(struct flow *flow, struct context *context, int device,
                                struct victim_search *search)
{
    if (!flow->devices[device].is_watched) {
        return NULL;
    }
    struct choosing choosing = {flow, context, device, search, .watch = watch_of(flow, device)};
    struct copy *victim = NULL;
    mutex_take(&choosing.watch->lock);
    if (advice_has_schedule(&choosing.watch->advice)) {
        victim = unused_for(&choosing, 2);
        victim = victim ? victim : scheduled_to_leave(&choosing);
        victim = victim ? victim : unused_for(&choosing, 1);
        victim = victim || context->guesses ? victim : needed_last(&choosing);
    }
    mutex_drop(&choosing.watch->lock);
    return victim;
}
