/* Asks whether work has finished or can be waited for, and remembers the answers for one request.
 */
#include "plugins/strategy/pool/filter.h"

/* What is true of a fence is taken to be true of the later ones of its stream. */
static bool memo_covers(const fence_memo *memo, gpubuf_fence fence)
{
    for (size_t i = 0; i < memo->count; i++) {
        if (memo->fences[i].timeline == fence.timeline) {
            return fence.ticket >= memo->fences[i].ticket;
        }
    }
    return false;
}

static void memo_add(fence_memo *memo, gpubuf_fence fence)
{
    size_t at = 0;
    while (at < memo->count && memo->fences[at].timeline != fence.timeline) {
        at++;
    }
    if (at < REMEMBERED_STREAMS) {
        memo->fences[at] = fence;
        memo->count = max_size(memo->count, at + 1);
    }
}

/* Once no more failures can be remembered, nothing more is tried, so that the request ends. */
static bool is_known_unwaitable(const driver_answers *answers, gpubuf_fence fence)
{
    return answers->unwaitable.count == REMEMBERED_STREAMS ||
           memo_covers(&answers->unwaitable, fence);
}

static bool succeeded(driver_answers *answers, gpubuf_fence fence, gpubuf_status status)
{
    if (status != GPUBUF_OK) {
        memo_add(&answers->unwaitable, fence);
        answers->met_capture |= status == GPUBUF_ERROR_CAPTURING;
        answers->device_faulted |= status == GPUBUF_ERROR_DEVICE_FAULT;
    }
    return status == GPUBUF_OK;
}

/* A fence whose event has been recorded can be waited for from then on, even during a capture. */
static bool can_be_waited_for(driver_answers *answers, gpubuf_fence fence)
{
    return !is_known_unwaitable(answers, fence) &&
           succeeded(answers, fence, answers->services->fence_record(fence));
}

static bool has_finished(driver_answers *answers, gpubuf_fence fence)
{
    if (memo_covers(&answers->unfinished, fence) || memo_covers(&answers->unwaitable, fence)) {
        return false;
    }
    const bool finished = answers->services->fence_poll(fence);
    if (!finished) {
        memo_add(&answers->unfinished, fence);
    }
    return finished;
}

static bool passes(block_filter filter, gpubuf_fence fence)
{
    return filter.answers->services->timeline_follows(filter.stream, fence) ||
           (filter.may_wait ? can_be_waited_for(filter.answers, fence)
                            : has_finished(filter.answers, fence));
}

gpubuf_timeline *filter_obstacle(block_filter filter, const block *candidate)
{
    const fence_list fences = block_fences(candidate);
    for (size_t i = 0; i < fences.count; i++) {
        if (!passes(filter, fences.items[i])) {
            return fences.items[i].timeline;
        }
    }
    return NULL;
}

bool answers_wait_for(driver_answers *answers, fence_list fences)
{
    assert_no_locks_held();
    const gpubuf_services *services = answers->services;
    bool all_done = true;
    for (size_t i = 0; i < fences.count; i++) {
        const gpubuf_fence fence = fences.items[i];
        const gpubuf_fence whole_stream = {.timeline = fence.timeline};
        all_done &= services->fence_is_done(fence) ||
                    (!is_known_unwaitable(answers, fence) &&
                     succeeded(answers, whole_stream, services->fence_wait(fence)));
    }
    answers->unfinished.count = 0; /* other work may have finished meanwhile */
    return all_done;
}
