/* Carries out one guess. */
#include "plugins/flow/async/guess_jobs.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/fetch.h"
#include "plugins/flow/async/headroom.h"
#include "plugins/flow/async/spill.h"
#include "plugins/flow/async/unlocking.h"
#include "plugins/flow/async/victim.h"
#include "plugins/flow/async/watch.h"

/* What is done through an address that is out cannot be foreseen. */
static bool is_left_alone(const struct buffer *buffer)
{
    assert_locked(&buffer->lock);
    return buffer->fix_count || buffer->undone_fixes || buffer->shared || buffer->abandoned;
}

void guess_write_back_unlocking(const struct guess_job *job)
{
    struct copy *const copy = watch_find_copy(job->buffer, job->context->lane->place, &job->use);
    if (copy && !is_left_alone(job->buffer) && victim_obstacle(copy) == OBSTACLE_NONE) {
        bool was_clean = false;
        (void)spill_save_unlocking(job->flow, job->context, copy, &was_clean);
    }
}

/* The region is of the buffer that had the role in the last pass, which may have been another. */
static bool suits(const struct buffer *buffer, const struct loop_use *use)
{
    const gpubuf_region *const region = &use->region;
    const size_t element = buffer->storage->element_size;
    return region_end(region) <= buffer->storage->bytes && region->offset % element == 0 &&
           region->bytes % element == 0 && region->stride % element == 0 &&
           use->row_bytes % element == 0 && use->row_stride % element == 0;
}

static struct copy *copy_that_serves(const struct guess_job *job, const struct box *box)
{
    const gpubuf_region bounds = box_bounds(box);
    struct copy_search search = copies_overlapping(job->buffer, &bounds);
    struct copy *copy = copies_next(&search);
    while (copy && (copy->place != job->context->lane->place || !copy_serves_box(copy, box))) {
        copy = copies_next(&search);
    }
    return copy;
}

/* NULL if there is no room, short of spilling what is needed sooner. */
static struct copy *allocate(const struct guess_job *job, const struct box *extent)
{
    const int device = job->context->lane->place;
    struct copy *copy = NULL;
    headroom_keep(job->flow, device);
    while (copy_allocate_at_least(job->flow, job->context, job->buffer, device, extent, 0, &copy) ==
           GPUBUF_ERROR_OUT_OF_MEMORY) {
        watch_still_short(job->flow, device);
        if (!spill_for_guess(job->flow, job->context, device)) {
            break;
        }
    }
    return copy;
}

static struct copy *make_copy_unlocking(const struct guess_job *job, const struct box *box)
{
    struct buffer *const buffer = job->buffer;
    const struct box extent = job->use.is_window ? *box : box_of_all(buffer);
    buffer_drop_lock(buffer);
    struct copy *const copy = allocate(job, &extent);
    buffer_retake_lock(buffer);
    if (!copy || (!is_left_alone(buffer) && !copy_that_serves(job, box) &&
                  copy_add_to_buffer(job->flow, job->context, copy))) {
        return copy;
    }
    buffer_drop_lock(buffer);
    copy_free(job->flow, job->context, copy);
    buffer_retake_lock(buffer);
    return NULL;
}

bool guess_fetch_unlocking(const struct guess_job *job)
{
    struct buffer *const buffer = job->buffer;
    const bool is_suitable = suits(buffer, &job->use);
    const struct box box = is_suitable ? watch_box_of(&job->use) : box_of_all(buffer);
    if (is_left_alone(buffer) || (job->use.is_window && !is_suitable) ||
        !box_intersects_set(&box, &buffer->written)) {
        return true;
    }
    struct copy *copy = copy_that_serves(job, &box);
    copy = copy ? copy : make_copy_unlocking(job, &box);
    if (!copy) {
        return false;
    }
    if (copy_is_spillable(copy)) {
        copy->watched_at = job->now + 1;
    }
    if (copy_is_spillable(copy) && (job->use.kind & USE_READ)) {
        struct requester requester = {.flow = job->flow,
                                      .context = job->context,
                                      .in_background = true,
                                      .is_prefetch = true,
                                      .is_unasked = true};
        copy_begin_transfer(copy);
        (void)fetch_box_unlocking(&requester, copy, &box);
        copy_end_transfer(job->flow, job->context, copy);
    }
    return true;
}
