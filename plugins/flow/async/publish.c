/* Writes whose publishing had to wait for heap memory. */
#include "publish.h"

#include "fixes.h"

#include <stdlib.h>

void publish_later(struct hold *hold)
{
    struct hold **link = &hold->buffer->unpublished;
    while (*link) {
        link = &(*link)->next;
    }
    hold->next = NULL;
    *link = hold;
    refresh_irregular(hold->buffer);
}

gpubuf_status publish_backlog(struct flow *flow, struct tracked *buffer)
{
    while (buffer->unpublished) {
        struct hold *const hold = buffer->unpublished;
        if (!publish(hold->copy, &hold->region)) {
            return fail_heap(flow);
        }
        buffer->unpublished = hold->next;
        free(hold);
    }
    const bool retired = fixes_retire(buffer);
    refresh_irregular(buffer);
    return retired ? GPUBUF_OK : fail_heap(flow);
}
