/* Finds, for each use of a loop, the uses before and after it that concern the same copy. */
#include "plugins/flow/async/loops/links.h"

#include "common/region.h"

#include <stdlib.h>

/* Windows are compared in pairs, which for more than this many uses of a buffer takes too long. */
enum {
    MOST_USES_COMPARED = 1024
};

static int compare(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int by_role_then_position(const void *left, const void *right)
{
    const struct expected_use *const a = *(struct expected_use *const *)left;
    const struct expected_use *const b = *(struct expected_use *const *)right;
    return a->use.role != b->use.role ? compare(a->use.role, b->use.role) : (a > b) - (a < b);
}

static int by_copy_then_position(const void *left, const void *right)
{
    const struct loop_use *const a = &(*(struct expected_use *const *)left)->use;
    const struct loop_use *const b = &(*(struct expected_use *const *)right)->use;
    const int order = compare(window_key(a), window_key(b));
    return order ? order : (a > b) - (a < b);
}

/* From 1 to `length`, going forward round the loop. */
static uint32_t distance(const struct expected_use *from, const struct expected_use *to,
                         size_t length)
{
    return (uint32_t)(to > from ? (size_t)(to - from) : length - (size_t)(from - to));
}

/* Host writes and releases concern every copy of the role. `uses` are in order of position. */
static void link_to_host_uses(struct expected_use **uses, size_t count, size_t length)
{
    const struct expected_use *host_write = NULL;
    const struct expected_use *release_before = NULL;
    const struct expected_use *release_after = NULL;
    /* Twice round, so that the first uses learn of the last. */
    for (size_t turn = 0; turn < 2 * count; turn++) {
        struct expected_use *const forward = uses[turn % count];
        struct expected_use *const backward = uses[count - 1 - turn % count];
        host_write = forward->use.kind == USE_HOST_WRITE ? forward : host_write;
        release_before = forward->use.kind == USE_RELEASE ? forward : release_before;
        release_after = backward->use.kind == USE_RELEASE ? backward : release_after;
        forward->decision.since_host_write = host_write ? distance(host_write, forward, length) : 0;
        forward->decision.since_last =
            release_before ? distance(release_before, forward, length) : UINT32_MAX;
        backward->decision.until_next =
            release_after ? distance(backward, release_after, length) : UINT32_MAX;
    }
}

/* `uses` are those of one copy, in order of position. A release between two keeps them apart. */
static void link_copy(struct expected_use **uses, size_t count, size_t length)
{
    for (size_t index = 0; index < count; index++) {
        struct expected_use *const from = uses[index];
        struct expected_use *const to = uses[(index + 1) % count];
        const uint32_t apart = distance(from, to, length);
        if (apart <= from->decision.until_next) {
            from->decision.until_next = apart;
            to->decision.since_last = apart;
        } else {
            from->decision.is_last = to->decision.is_first = true;
        }
        if (to->decision.since_host_write > to->decision.since_last) {
            to->decision.since_host_write = 0;
        }
    }
}

/*
 * A stencil writes a window, and later reads it with a margin. In windows of their own, the two
 * would take twice the room, and the bytes would be moved between them. So the write is given the
 * larger.
 */
static void widen_writes(struct expected_use **uses, size_t count)
{
    for (size_t i = 0; count <= MOST_USES_COMPARED && i < count; i++) {
        struct loop_use *const written = &uses[i]->use;
        for (size_t j = 0; written->is_window && written->kind == USE_WRITE && j < count; j++) {
            const struct loop_use *const read = &uses[j]->use;
            if (read->is_window && read->kind == USE_READ && !read->row_bytes &&
                !written->row_bytes && read->bytes < 2 * written->bytes &&
                region_contains(&read->region, &written->region)) {
                written->region = read->region;
                written->bytes = read->bytes;
                uses[i]->decision.wider = read->region;
                break;
            }
        }
    }
}

static void link_role(struct expected_use **uses, size_t count, size_t length)
{
    link_to_host_uses(uses, count, length);
    size_t on_device = 0;
    for (size_t index = 0; index < count; index++) {
        if (is_on_device(&uses[index]->use)) {
            uses[on_device++] = uses[index];
        }
    }
    widen_writes(uses, on_device);
    qsort(uses, on_device, sizeof *uses, by_copy_then_position);
    for (size_t first = 0, end = 0; first < on_device; first = end) {
        while (end < on_device && window_key(&uses[end]->use) == window_key(&uses[first]->use)) {
            end++;
        }
        link_copy(uses + first, end - first, length);
    }
}

bool link_uses(struct expected_use *loop, size_t length)
{
    struct expected_use **const uses = malloc(length * sizeof *uses);
    for (size_t at = 0; at < length; at++) {
        loop[at].decision = (struct decision){0};
    }
    if (!uses) {
        return false;
    }
    for (size_t at = 0; at < length; at++) {
        uses[at] = &loop[at];
    }
    qsort(uses, length, sizeof *uses, by_role_then_position);
    for (size_t first = 0, end = 0; first < length; first = end) {
        while (end < length && uses[end]->use.role == uses[first]->use.role) {
            end++;
        }
        link_role(uses + first, end - first, length);
    }
    free(uses);
    return true;
}
