/* Keeps the fences of the latest steps, and asks which have ended. */
#include "plugins/flow/async/backlog.h"

static void drop_oldest(struct backlog *backlog)
{
    backlog->first = (backlog->first + 1) % MOST_BACKLOG_STEPS;
    backlog->count--;
}

void backlog_add(struct backlog *backlog, gpubuf_fence fence, uint64_t time)
{
    if (backlog->count == MOST_BACKLOG_STEPS) {
        drop_oldest(backlog);
    }
    backlog->steps[(backlog->first + backlog->count++) % MOST_BACKLOG_STEPS] =
        (struct queued_step){fence, time};
}

uint64_t backlog_measure(struct backlog *backlog, const gpubuf_services *services, uint64_t now)
{
    while (backlog->count && services->fence_poll(backlog->steps[backlog->first].fence)) {
        drop_oldest(backlog);
    }
    return backlog->count ? now - backlog->steps[backlog->first].time : 0;
}
