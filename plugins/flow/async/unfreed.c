/* Keeping host memory out of use while its work cannot be waited for. */
#include "plugins/flow/async/unfreed.h"

#include "common/size_text.h"
#include "plugins/flow/async/copies.h"
#include "plugins/flow/async/hazards.h"

#include <stdlib.h>

void unfreed_add(struct flow *flow, struct copy *copy)
{
    assert(copy->origin == FROM_MALLOC && !copy->buffer);
    mutex_take(&flow->host_lock);
    TAILQ_INSERT_TAIL(&flow->unfreed, copy, link);
    mutex_drop(&flow->host_lock);
}

static struct copy *take_all(struct flow *flow)
{
    mutex_take(&flow->host_lock);
    struct copy *const first = TAILQ_FIRST(&flow->unfreed);
    TAILQ_INIT(&flow->unfreed);
    mutex_drop(&flow->host_lock);
    return first;
}

bool unfreed_recover(struct flow *flow)
{
    bool freed = false;
    for (struct copy *copy = take_all(flow), *next; copy; copy = next) {
        next = TAILQ_NEXT(copy, link);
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
        next = TAILQ_NEXT(copy, link);
        flow->services->log(flow->services, GPUBUF_LOG_WARNING,
                            "%s of host memory stay allocated, since the wait for a transfer that "
                            "uses them keeps failing",
                            size_text(region_size(&copy->extent)).text);
        copy_delete(flow, copy);
    }
}
