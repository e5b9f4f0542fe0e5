/* Allocations that are all freed together. */
#include "core/src/base/alloc_group.h"

#include "core/src/base/checks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct group_member {
    struct group_member *previous;
    max_align_t bytes[];
};

void *group_alloc(struct alloc_group *group, size_t bytes)
{
    struct group_member *member = calloc(1, sizeof *member + bytes);
    if (!member) {
        fail_malloc("the settings");
        return NULL;
    }
    member->previous = group->last;
    group->last = member;
    return member->bytes;
}

char *group_print(struct alloc_group *group, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    const size_t size = length > 0 ? (size_t)length + 1 : 1;
    char *text = group_alloc(group, size);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

char *group_copy(struct alloc_group *group, const char *text)
{
    return group_print(group, "%s", text);
}

void group_free(struct alloc_group *group)
{
    while (group->last) {
        struct group_member *member = group->last;
        group->last = member->previous;
        free(member);
    }
}
