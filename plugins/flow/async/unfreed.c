/* Keeping host memory out of use while its work cannot be waited for. */
#include "plugins/flow/async/unfreed.h"

#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"

#include <stdlib.h>

void unfreed_add(struct flow *flow, struct copy *copy)
{
    assert(copy->origin == FROM_MALLOC);
    copy->buffer = NULL;
    mutex_take(&flow->unfreed_lock);
    copy->next = flow->unfreed;
    flow->unfreed = copy;
    mutex_drop(&flow->unfreed_lock);
}

static struct copy *take_all(struct flow *flow)
{
    mutex_take(&flow->unfreed_lock);
    struct copy *const first = flow->unfreed;
    flow->unfreed = NULL;
    mutex_drop(&flow->unfreed_lock);
    return first;
}

bool unfreed_recover(struct flow *flow)
{
    bool freed = false;
    for (struct copy *copy = take_all(flow), *next; copy; copy = next) {
        next = copy->next;
        if (hazards_finish(flow, &copy->hazards) == GPUBUF_OK) {
            free(copy->base);
            copy_delete(flow, copy);
            freed = true;
        } else {
            unfreed_add(flow, copy);
        }
    }
    return freed;
}

void unfreed_destroy(struct flow *flow)
{
    (void)unfreed_recover(flow);
    for (struct copy *copy = take_all(flow), *next; copy; copy = next) {
        next = copy->next;
        flow->services->log(flow->services, GPUBUF_LOG_WARNING,
                            "%zu bytes of host memory stay allocated, since the wait for a "
                            "transfer that uses them keeps failing",
                            region_size(&copy->extent));
        copy_delete(flow, copy);
    }
}
