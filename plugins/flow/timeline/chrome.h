/* A Chrome trace file, for Perfetto, that is valid JSON after every event. */
#ifndef PLUGINS_FLOW_TIMELINE_CHROME_H
#define PLUGINS_FLOW_TIMELINE_CHROME_H

#include "plugins/support/recording/record_file.h"

/* Fields that are zero or NULL are left out. */
typedef struct chrome_event {
    char phase; /* the format's "ph" */
    const char *category;
    const char *name;
    uint64_t id; /* pairs a 'b' with its 'e' */
    const char *buffer;
    const char *place;
    const size_t *bytes;
} chrome_event;

extern const record_format chrome_format;

/* Stamps the event with the time and the thread. */
void chrome_write(record_file *file, const chrome_event *event);

#endif
