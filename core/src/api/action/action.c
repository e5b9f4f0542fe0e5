/* Opening and ending actions. */
#include "core/src/api/action/action.h"

#include "core/src/api/action/boxes.h"
#include "core/src/api/action/operand.h"

enum {
    /* Most kernels have no more operands, so a context usually makes one action for good. */
    LEAST_CAPACITY = 4,
    /* A larger count is a garbage argument, which should not turn into a huge malloc. */
    MOST_OPERANDS = 1 << 24
};

static bool has_spare(const gpubuf_context *context, size_t count)
{
    return context->spare_actions &&
           ((const gpubuf_action *)context->spare_actions)->capacity >= count;
}

/* Leaves an action with room for `count` operands first among the spare ones. */
static gpubuf_status make_spare(gpubuf_context *context, size_t count, const char *call)
{
    if (count > MOST_OPERANDS) {
        return fail(
            GPUBUF_ERROR_RANGE,
            "%s: %zu operands are more than the %d allowed (each plane of a box counts as one)",
            call, count, MOST_OPERANDS);
    }
    return has_spare(context, count)
               ? GPUBUF_OK
               : context_make_spare_action(context, max_size(count, LEAST_CAPACITY));
}

/* How many operands there are, with each plane of a box as one. */
static gpubuf_status count_planes(const gpubuf_context *context, const gpubuf_operand *operands,
                                  size_t count, const char *call, size_t *out)
{
    size_t total = count;
    for (size_t i = 0; i < count && total <= MOST_OPERANDS; i++) {
        if (operand_is_box(&operands[i])) {
            TRY(box_translate(context->runtime, &operands[i], i, call, NULL));
            total += max_size(box_access_count(&operands[i]), 1) - 1;
        }
    }
    *out = total;
    return GPUBUF_OK;
}

/*
 * Fills in the first spare action's accesses, leaving out the empty operands. It sets the task's
 * flags to GPUBUF_TASK_BOXES or to none.
 */
static gpubuf_status translate_all(gpubuf_context *context, const gpubuf_operand *operands,
                                   size_t count, uint32_t flags, const char *call)
{
    TRY(count ? check_given(operands, "operands", call) : GPUBUF_OK);
    size_t planes = 0;
    TRY(count_planes(context, operands, count, call, &planes));
    TRY(make_spare(context, planes, call));
    gpubuf_task *const task = &((gpubuf_action *)context->spare_actions)->task;
    task->count = 0;
    task->flags = planes > count ? GPUBUF_TASK_BOXES : 0;
    for (size_t i = 0; i < count; i++) {
        gpubuf_operand operand = operands[i];
        if ((flags & GPUBUF_ACTION_ALL_WRITE) && operand.mode == GPUBUF_READ) {
            operand.mode = GPUBUF_READ_WRITE;
        }
        gpubuf_access *const next = &task->accesses[task->count];
        if (operand_is_box(&operand)) {
            TRY(box_translate(context->runtime, &operand, i, call, next));
            task->count += box_access_count(&operand);
        } else {
            TRY(operand_translate(context->runtime, &operand, i, call, next));
            task->count += next->region.bytes != 0;
        }
    }
    return GPUBUF_OK;
}

/* Has the flow prepare the first spare action, of a context that this thread has claimed. */
static FAST_PATH gpubuf_status open_spare(gpubuf_context *context, uint32_t flags,
                                          const char *label, gpubuf_action **out)
{
    gpubuf_action *const action = (gpubuf_action *)context->spare_actions;
    action->task.label = label;
    action->task.flags = flags;
    action->task.held_abandoned = false;
    TRY(GPUBUF_FLOW_CALL(&context->runtime->flow, prepare_action, &action->task));
    context->spare_actions = action->handle.next;
    action_set_magic(action, ACTION_MAGIC);
    context_set_open_actions(context, context_open_actions(context) + 1);
    if (UNLIKELY(!context_claimant(context))) {
        (void)context_claim(context); /* it was dropped as idle while the flow prepared */
    }
    *out = action;
    return GPUBUF_OK;
}

static size_t row_length(const gpubuf_operand *operand)
{
    return operand->length == GPUBUF_TO_END ? operand->buffer->length - operand->offset
                                            : operand->length;
}

static void hand_out(gpubuf_action *action, gpubuf_operand *operands, size_t count)
{
    const gpubuf_access *access = action->accesses;
    size_t *const plane_pitches = action_plane_pitches(action);
    for (size_t i = 0; i < count; i++) {
        gpubuf_operand *const operand = &operands[i];
        if (operand_is_box(operand)) {
            plane_pitches[i] = box_hand_out(operand, access);
            access += box_access_count(operand);
            action->plane_pitch_count = i + 1;
            action->ends_slowly = true;
            continue;
        }
        plane_pitches[i] = 0;
        const size_t length = row_length(operand);
        operand->pointer = length ? access->pointer : NULL;
        operand->pitch = length && access->region.rows > 1
                             ? access->pitch / operand->buffer->element_size
                             : length;
        access += length != 0;
    }
}

/* A captured action queues nothing now: it is the one around the graph's launch that counts. */
static bool is_collective(const gpubuf_context *context, uint32_t flags)
{
    return (flags & GPUBUF_ACTION_COLLECTIVE) && !(flags & GPUBUF_TASK_CAPTURED) &&
           context->lane.timeline;
}

static gpubuf_status open_collective(gpubuf_context *context, uint32_t flags, const char *label,
                                     gpubuf_action **out)
{
    TRY(timeline_begin_collective(context->lane.timeline));
    const gpubuf_status status = open_spare(context, flags, label, out);
    if (status == GPUBUF_OK) {
        (*out)->ends_slowly = true;
    } else {
        timeline_end_collective(context->lane.timeline);
    }
    return status;
}

/* Cancels an action whose flow knows nothing of boxes, and has put one's planes in several copies.
 */
static gpubuf_status check_spacing(gpubuf_action *action, const char *call)
{
    const gpubuf_access *const uneven = boxes_find_uneven(&action->task);
    if (!uneven) {
        return GPUBUF_OK;
    }
    (void)fail(GPUBUF_ERROR_UNSUPPORTED,
               "%s: the flow '%s', or one beneath it, cannot give the planes of a box of buffer "
               "\"%s\" one pointer; declare a tile for each plane",
               call, action->context->runtime->flow.ops.plugin.name, uneven->storage->label);
    struct saved_error cause;
    error_save(&cause);
    (void)gpubuf_cancel_action(action);
    return error_restore(GPUBUF_ERROR_UNSUPPORTED, &cause);
}

gpubuf_status action_prepare_quietly(gpubuf_context *context, gpubuf_operand *operands,
                                     size_t count, uint32_t flags, const char *label,
                                     const char *call, gpubuf_action **out)
{
    TRY(context_check(context, call));
    if (context->capturing && !(flags & GPUBUF_TASK_FIXES)) {
        flags |= GPUBUF_TASK_CAPTURED;
    } else {
        TRY(context_enter(context, call));
    }
    TRY(check_given(out, "out", call));
    TRY(context_claim(context));
    TRY(translate_all(context, operands, count, flags, call));
    flags &= ~(uint32_t)GPUBUF_ACTION_ALL_WRITE;
    gpubuf_action *action = (gpubuf_action *)context->spare_actions;
    acquisitions_end_elsewhere(&action->task);
    flags |= action->task.flags;
    TRY(is_collective(context, flags) ? open_collective(context, flags, label, &action)
                                      : open_spare(context, flags, label, &action));
    TRY(flags & GPUBUF_TASK_BOXES ? check_spacing(action, call) : GPUBUF_OK);
    hand_out(action, operands, count);
    *out = action;
    return GPUBUF_OK;
}

NOT_INLINED gpubuf_status action_prepare(gpubuf_context *context, gpubuf_operand *operands,
                                         size_t count, uint32_t flags, const char *label,
                                         const char *call, gpubuf_action **out)
{
    return context_record(
        context, action_prepare_quietly(context, operands, count, flags, label, call, out));
}

/* Does the common case itself, and leaves all else, errors included, to action_prepare. */
static FAST_PATH gpubuf_status prepare(gpubuf_context *context, gpubuf_operand *operands,
                                       size_t count, uint32_t flags, const char *label,
                                       const char *call, gpubuf_action **out)
{
    if (UNLIKELY(!context_allows_fast_path(context) || !context_is_claimed_here(context) ||
                 !has_spare(context, count) || !operands || !out ||
                 (flags & (GPUBUF_ACTION_ALL_WRITE | GPUBUF_ACTION_COLLECTIVE)))) {
        return action_prepare(context, operands, count, flags, label, call, out);
    }
    gpubuf_action *const action = (gpubuf_action *)context->spare_actions;
    const gpubuf_runtime *const runtime = context->runtime;
    gpubuf_access *access = action->accesses;
    for (const gpubuf_operand *operand = operands; operand != operands + count; operand++) {
        if (UNLIKELY(!operand_translate_simple(runtime, operand, access++))) {
            return action_prepare(context, operands, count, flags, label, call, out);
        }
    }
    action->task.count = count;
    const gpubuf_status status = open_spare(context, flags, label, out);
    if (UNLIKELY(status != GPUBUF_OK)) {
        return context_record(context, status);
    }
    for (size_t i = 0; i < count; i++) {
        operands[i].pointer = action->accesses[i].pointer;
        operands[i].pitch = row_length(&operands[i]);
    }
    return GPUBUF_OK;
}

gpubuf_status gpubuf_prepare_action(gpubuf_context *context, gpubuf_operand *operands, size_t count,
                                    gpubuf_action **out)
{
    return prepare(context, operands, count, 0, NULL, __func__, out);
}

gpubuf_status gpubuf_prepare_action_with(gpubuf_context *context, gpubuf_operand *operands,
                                         size_t count, uint32_t flags, const char *label,
                                         gpubuf_action **out)
{
    const uint32_t known = GPUBUF_ACTION_TRY | GPUBUF_ACTION_ALL_WRITE | GPUBUF_ACTION_COLLECTIVE;
    const uint32_t unknown = flags & ~known;
    if (unknown) {
        return context_record(
            context, fail(GPUBUF_ERROR_INVALID, "%s: unknown flags 0x%x", __func__, unknown));
    }
    return prepare(context, operands, count, flags, label, __func__, out);
}

gpubuf_status gpubuf_try_prepare_action(gpubuf_context *context, gpubuf_operand *operands,
                                        size_t count, gpubuf_action **out)
{
    return action_prepare(context, operands, count, GPUBUF_ACTION_TRY, NULL, __func__, out);
}

gpubuf_status gpubuf_prepare_action_all_write(gpubuf_context *context, gpubuf_operand *operands,
                                              size_t count, gpubuf_action **out)
{
    return action_prepare(context, operands, count, GPUBUF_ACTION_ALL_WRITE, NULL, __func__, out);
}

size_t gpubuf_action_plane_pitch(const gpubuf_action *action, size_t operand_index)
{
    return handle_is(action, ACTION_MAGIC) && operand_index < action->plane_pitch_count
               ? action_plane_pitches(action)[operand_index]
               : 0;
}

static gpubuf_status check_open(const gpubuf_action *action, const char *call)
{
    TRY(handle_check(action, ACTION_MAGIC, "action", call));
    return context_check(action->context, call);
}

static NOT_INLINED gpubuf_status check_may_end(const gpubuf_action *action, const char *call)
{
    TRY(check_open(action, call));
    if (!context_is_capturing(action->context) || (action->task.flags & GPUBUF_TASK_CAPTURED)) {
        return GPUBUF_OK;
    }
    return context_record(action->context, context_enter(action->context, call));
}

static NOT_INLINED gpubuf_status end_slowly(gpubuf_action *action, gpubuf_status status)
{
    gpubuf_context *const context = action->context;
    (void)context_record(context, status);
    if (is_collective(context, action->task.flags)) {
        timeline_end_collective(context->lane.timeline);
    }
    action->ends_slowly = false;
    action->plane_pitch_count = 0;
    action_set_magic(action, RELEASED_MAGIC);
    struct storage *const due = action->task.held_abandoned ? storage_take_due(action) : NULL;
    if (context->runtime->keeps_released_handles) {
        action_quarantine(action, action->task.label);
    } else {
        action_keep_spare(action);
    }
    context_set_open_actions(context, context_open_actions(context) - 1);
    if (!due) {
        return status;
    }
    /* Last, since a release callback may use the context, or end it. */
    struct saved_error cause;
    error_save(&cause);
    const gpubuf_status written_back = storage_end_all(due);
    return status == GPUBUF_OK ? written_back : error_restore(status, &cause);
}

static FAST_PATH gpubuf_status end(gpubuf_action *action, bool publishes, const char *call)
{
    if (UNLIKELY(!handle_is(action, ACTION_MAGIC) || !context_allows_fast_path(action->context))) {
        TRY(check_may_end(action, call));
    }
    gpubuf_context *const context = action->context;
    const gpubuf_runtime *const runtime = context->runtime;
    const gpubuf_status status =
        publishes ? GPUBUF_FLOW_CALL(&runtime->flow, register_action, &action->task)
                  : GPUBUF_FLOW_CALL(&runtime->flow, cancel_action, &action->task);
    if (UNLIKELY(status != GPUBUF_OK || action->task.held_abandoned || action->ends_slowly)) {
        return end_slowly(action, status);
    }
    action_keep_spare(action);
    context_set_open_actions(context, context_open_actions(context) - 1);
    return GPUBUF_OK;
}

gpubuf_status gpubuf_register_action(gpubuf_action *action)
{
    return end(action, true, __func__);
}

gpubuf_status gpubuf_cancel_action(gpubuf_action *action)
{
    return end(action, false, __func__);
}

gpubuf_status gpubuf_register_action_all_write(gpubuf_action *action)
{
    TRY(check_open(action, __func__));
    for (size_t i = 0; i < action->task.count; i++) {
        if (action->accesses[i].mode == GPUBUF_READ) {
            return context_record(action->context,
                                  fail(GPUBUF_ERROR_INVALID,
                                       "%s: buffer \"%s\" was prepared only for reading; use "
                                       "gpubuf_prepare_action_all_write",
                                       __func__, action->accesses[i].storage->label));
        }
    }
    return gpubuf_register_action(action);
}

gpubuf_status gpubuf_wait_till_ready(gpubuf_action *action)
{
    TRY(check_open(action, __func__));
    gpubuf_context *const context = action->context;
    gpubuf_status status = context_enter(context, __func__);
    if (status == GPUBUF_OK) {
        status = GPUBUF_FLOW_CALL(&context->runtime->flow, wait_till_ready, &action->task);
    }
    return context_record(context, status);
}

/* Fills in the spare action's task, for a call that does not open it. */
static gpubuf_status borrow_task(gpubuf_context *context, const gpubuf_operand *operands,
                                 size_t count, const char *call, gpubuf_task **out)
{
    TRY(context_enter(context, call));
    TRY(context_claim(context));
    TRY(translate_all(context, operands, count, 0, call));
    *out = &((gpubuf_action *)context->spare_actions)->task;
    (*out)->label = call;
    return GPUBUF_OK;
}

static gpubuf_status run(gpubuf_context *context, const gpubuf_operand *operands, size_t count,
                         enum task_kind kind, const char *call)
{
    gpubuf_task *task = NULL;
    TRY(borrow_task(context, operands, count, call, &task));
    if (kind != TASK_ALLOCATE) {
        acquisitions_end_elsewhere(task);
    }
    const gpubuf_flow_stack *const flow = &context->runtime->flow;
    task->flags |= kind == TASK_PREFETCH || kind == TASK_ALLOCATE ? GPUBUF_TASK_PREFETCH : 0;
    for (size_t i = 0; kind == TASK_ALLOCATE && i < task->count; i++) {
        task->accesses[i].mode = GPUBUF_WRITE;
    }
    if (kind == TASK_DISCARD) {
        return GPUBUF_FLOW_CALL(flow, discard, task);
    }
    return context->lane.place == GPUBUF_HOST ? GPUBUF_FLOW_CALL(flow, synchronize_to_host, task)
                                              : GPUBUF_FLOW_CALL(flow, synchronize_to_device, task);
}

gpubuf_status task_run(gpubuf_context *context, const gpubuf_operand *operands, size_t count,
                       enum task_kind kind, const char *call)
{
    return context_record(context, run(context, operands, count, kind, call));
}

static gpubuf_status ask_if_ready(gpubuf_context *context, const gpubuf_operand *operands,
                                  size_t count, bool *out, const char *call)
{
    gpubuf_task *task = NULL;
    TRY(borrow_task(context, operands, count, call, &task));
    TRY(check_given(out, "out", call));
    const gpubuf_flow_stack *const flow = &context->runtime->flow;
    if (!flow->ops.is_ready) {
        return fail(GPUBUF_ERROR_UNSUPPORTED,
                    "%s: the flow '%s' neither has nor inherits the operation `is_ready`", call,
                    flow->ops.plugin.name);
    }
    return GPUBUF_FLOW_CALL(flow, is_ready, task, out);
}

gpubuf_status gpubuf_is_ready(gpubuf_context *context, const gpubuf_operand *operands, size_t count,
                              bool *out)
{
    return context_record(context, ask_if_ready(context, operands, count, out, __func__));
}
