/* Draws live and reserved memory over the events of a trace. */
#ifndef TOOLS_TRACE_PLOT_H
#define TOOLS_TRACE_PLOT_H

#include "tools/gpubuf/trace/measure.h"

/* False, with errno, if the file could not be written. */
bool plot_memory(const char *path, const char *title, const trace *played,
                 const measurement *result, const memory_history *history);

#endif
