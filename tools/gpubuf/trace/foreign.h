/* Other tools' files, which people reasonably try as traces. They are named, never read. */
#ifndef TOOLS_GPUBUF_TRACE_FOREIGN_H
#define TOOLS_GPUBUF_TRACE_FOREIGN_H

#include <stddef.h>

/* What a file that starts so is, and what to do instead; NULL if it is none that we know. */
const char *foreign_kind(const char *start, size_t size);

#endif
