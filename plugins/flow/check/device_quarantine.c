/* Fills retired device shadows, chooses which to look at, and frees them when room is wanted. */
#include "plugins/flow/check/device_quarantine.h"

#include "common/try.h"
#include "plugins/flow/check/actions.h"
#include "plugins/flow/check/batch.h"

#include <stdlib.h>

enum {
    /* An old pointer that is used at all is nearly always used within a few actions. */
    MAX_SHADOWS = 256,
    /* Every look is a download. So a shadow gets one after each of the next two actions on its
       stream, and later ones only in its turn. */
    FIRST_LOOKS = 2,
    PART_BYTES = 4 << 20, /* downloaded at a time */
};

typedef struct retired_shadow {
    TAILQ_ENTRY(retired_shadow) link;
    shadow *shadow;
    gpubuf_timeline *timeline; /* the stream that a stale pointer is most likely used on */
    gpubuf_region filled;
    nan_mark mark;
    pointer_owner owner;
    /* The checker's lock protects the rest. */
    size_t looks;
    uint64_t last_round; /* of the latest look */
    bool is_in_use;      /* a thread is looking at it, so it must not be freed */
    bool is_reported;
} retired_shadow;

static void free_retired(checker *check, retired_shadow *retired)
{
    retired->shadow->last_use = check->services->timeline_mark(retired->timeline);
    shadow_destroy(check, retired->shadow);
    free(retired);
}

bool device_quarantine_free_oldest(checker *check, int device)
{
    mutex_take(&check->lock);
    retired_shadow *oldest = TAILQ_FIRST(&check->retired_shadows);
    while (oldest &&
           (oldest->is_in_use || (device != ANY_DEVICE && oldest->shadow->place != device))) {
        oldest = TAILQ_NEXT(oldest, link);
    }
    if (oldest) {
        TAILQ_REMOVE(&check->retired_shadows, oldest, link);
        assert(TAILQ_FIRST(&check->retired_shadows) != oldest);
        check->retired_count--;
        check->retired_frees_begun++;
    }
    mutex_drop(&check->lock);
    if (!oldest) {
        return false;
    }
    free_retired(check, oldest);
    mutex_take(&check->lock);
    check->retired_frees_ended++;
    pthread_cond_broadcast(&check->retired_freed);
    mutex_drop(&check->lock);
    return true;
}

bool device_quarantine_free_all(checker *check, int device)
{
    bool freed = false;
    while (device_quarantine_free_oldest(check, device)) {
        freed = true;
    }
    /* The caller may need what other threads are in the middle of freeing. */
    mutex_take(&check->lock);
    const uint64_t begun = check->retired_frees_begun;
    while (check->retired_frees_ended < begun) {
        mutex_drop_and_wait(&check->lock, &check->retired_freed);
    }
    mutex_drop(&check->lock);
    return freed;
}

static gpubuf_status fill(const checker *check, const retired_shadow *retired)
{
    const gpubuf_services *services = check->services;
    TRY(nan_fill_device(services, retired->timeline, retired->mark, retired->shadow->memory,
                        &retired->filled));
    return services->fence_wait(services->timeline_advance(retired->timeline));
}

void device_quarantine_admit(checker *check, shadow *copy, const gpubuf_region *used,
                             const pointer_owner *owner)
{
    retired_shadow *const retired = malloc(sizeof *retired);
    if (!retired) {
        shadow_destroy(check, copy);
        return;
    }
    *retired = (retired_shadow){.shadow = copy,
                                .timeline = copy->last_use.timeline,
                                .filled = aligned_span(used->offset, region_end(used)),
                                .mark = nan_mark_make(next_seed(check), owner->element_size),
                                .owner = *owner};
    if (fill(check, retired) != GPUBUF_OK) {
        free_retired(check, retired);
        return;
    }
    mutex_take(&check->lock);
    TAILQ_INSERT_TAIL(&check->retired_shadows, retired, link);
    const bool is_full = ++check->retired_count > MAX_SHADOWS;
    mutex_drop(&check->lock);
    if (is_full) {
        (void)device_quarantine_free_oldest(check, ANY_DEVICE);
    }
}

/* A look that fails finds nothing. The action's own copies report a driver that is broken. */
static bool was_written(const checker *check, const retired_shadow *retired,
                        gpubuf_timeline *timeline)
{
    const gpubuf_region *filled = &retired->filled;
    unsigned char *const part = malloc(min_size(filled->bytes, PART_BYTES));
    if (!part || shadow_follow_failed_download(check, retired->shadow, timeline) != GPUBUF_OK) {
        free(part);
        return false;
    }
    copy_batch down = {.services = check->services, .timeline = timeline};
    bool differs = false;
    for (size_t done = 0; !differs && done < filled->bytes; done += PART_BYTES) {
        const size_t bytes = min_size(filled->bytes - done, PART_BYTES);
        batch_add(&down, part, retired->shadow->memory + filled->offset + done, bytes);
        if (batch_finish(&down) != GPUBUF_OK) {
            break;
        }
        differs = !nan_fills(retired->mark, part, bytes);
    }
    shadow_note_download(check, retired->shadow, timeline, down.status);
    free(part);
    return differs;
}

/* The stream that downloads shadows: the caller's, or else one made for the purpose. */
typedef struct look_stream {
    gpubuf_timeline *timeline;
    bool is_callers;
} look_stream;

/* Makes the stream one of the shadow's device, and lets the shadow's own stream finish. */
static bool catch_up(checker *check, look_stream *stream, const retired_shadow *retired)
{
    const gpubuf_services *services = check->services;
    const int device = retired->shadow->place;
    if (stream->timeline && services->timeline_queue(stream->timeline).device != device) {
        services->timeline_retire(stream->timeline);
        stream->timeline = NULL;
    }
    /* Marked first, so that a collective which begins after the test below is not waited for. */
    const gpubuf_fence queued = services->timeline_mark(retired->timeline);
    return !action_is_open_on_stream(check, retired->timeline) &&
           services->fence_wait(queued) == GPUBUF_OK &&
           (stream->timeline ||
            services->timeline_create(services, device, &stream->timeline) == GPUBUF_OK);
}

static bool is_worth_a_look(const retired_shadow *retired)
{
    return !retired->is_in_use && !retired->is_reported;
}

/* The shadow stays in the list meanwhile. */
static void look_unlocking(checker *check, retired_shadow *retired, look_stream *stream,
                           finding *first)
{
    assert_locked(&check->lock);
    retired->is_in_use = true;
    retired->looks++;
    retired->last_round = check->look_rounds;
    mutex_drop(&check->lock);
    const bool differs = (stream->is_callers || catch_up(check, stream, retired)) &&
                         was_written(check, retired, stream->timeline);
    mutex_take(&check->lock);
    retired->is_in_use = false;
    if (differs) {
        retired->is_reported = true;
        report_stale_pointer(check, first, &retired->owner);
    }
}

void device_quarantine_check_stream(checker *check, const gpubuf_lane *lane, finding *first)
{
    if (!lane->timeline) {
        return;
    }
    look_stream stream = {lane->timeline, true};
    mutex_take(&check->lock);
    check->look_rounds++;
    retired_shadow *next_in_turn = NULL;
    for (retired_shadow *each = TAILQ_FIRST(&check->retired_shadows); each;
         each = TAILQ_NEXT(each, link)) {
        if (each->timeline == lane->timeline && is_worth_a_look(each) &&
            each->looks >= FIRST_LOOKS &&
            (!next_in_turn || each->last_round < next_in_turn->last_round)) {
            next_in_turn = each;
        }
    }
    if (next_in_turn) {
        look_unlocking(check, next_in_turn, &stream, first);
    }
    for (retired_shadow *each = TAILQ_FIRST(&check->retired_shadows); each;
         each = TAILQ_NEXT(each, link)) {
        if (each->timeline == lane->timeline && is_worth_a_look(each) &&
            each->looks < FIRST_LOOKS) {
            look_unlocking(check, each, &stream, first);
        }
    }
    mutex_drop(&check->lock);
}

void device_quarantine_check_buffers(checker *check, const gpubuf_task *task, finding *first)
{
    /* This thread's open action may have a kernel on that stream which waits for a later one. */
    if (task->lane->timeline || check->services->thread_holds_action(check->services)) {
        return;
    }
    look_stream stream = {0};
    mutex_take(&check->lock);
    for (size_t i = 0; i < task->count; i++) {
        const uint64_t number = record_of(check, task->accesses[i].storage)->number;
        retired_shadow *latest = TAILQ_LAST(&check->retired_shadows, retired_shadows);
        while (latest && latest->owner.buffer_number != number) {
            latest = TAILQ_PREV(latest, retired_shadows, link);
        }
        if (latest && latest->looks == 0 && is_worth_a_look(latest)) {
            look_unlocking(check, latest, &stream, first);
        }
    }
    mutex_drop(&check->lock);
    check->services->timeline_retire(stream.timeline);
}

void device_quarantine_check_all(checker *check, finding *first)
{
    look_stream stream = {0};
    mutex_take(&check->lock);
    for (retired_shadow *each = TAILQ_FIRST(&check->retired_shadows); each;
         each = TAILQ_NEXT(each, link)) {
        if (is_worth_a_look(each)) {
            look_unlocking(check, each, &stream, first);
        }
    }
    mutex_drop(&check->lock);
    check->services->timeline_retire(stream.timeline);
}

void device_quarantine_trace(checker *check, const nans_seen *seen, finding *first)
{
    mutex_take(&check->lock);
    for (retired_shadow *each = TAILQ_FIRST(&check->retired_shadows); each && seen->count;
         each = TAILQ_NEXT(each, link)) {
        if (!each->is_reported && nans_of_mark(seen, each->mark) == 2) {
            each->is_reported = true;
            report_stale_pointer(check, first, &each->owner);
        }
    }
    mutex_drop(&check->lock);
}
