/* How findings name buffers and actions. Names are copies, so they outlive the user's labels. */
#ifndef PLUGINS_FLOW_CHECK_NAMES_H
#define PLUGINS_FLOW_CHECK_NAMES_H

#include <gpubuf/flow.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    MAX_LABEL_BYTES = 96, /* longer labels are cut, so that a finding has room for the rest */
    NAME_BYTES = MAX_LABEL_BYTES + 32,
};

typedef struct name {
    char text[NAME_BYTES];
} name;

/* The action that was given a pointer, and the buffer that it points into. */
typedef struct pointer_owner {
    name action, buffer;
    uint64_t buffer_number;
    size_t element_size;
} pointer_owner;

/* `buffer "weights"`, or without a label `buffer #3`, counting from 1 in the order made. */
static inline name name_of(const char *kind, const char *label, uint64_t number)
{
    name made;
    if (label && *label) {
        (void)snprintf(made.text, sizeof made.text, "%s \"%.*s\"", kind, MAX_LABEL_BYTES, label);
    } else {
        (void)snprintf(made.text, sizeof made.text, "%s #%" PRIu64, kind, number);
    }
    return made;
}

#endif
