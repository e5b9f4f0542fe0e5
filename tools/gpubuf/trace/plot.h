/* Draws live and reserved memory over the events of a trace. */
#ifndef TOOLS_GPUBUF_TRACE_PLOT_H
#define TOOLS_GPUBUF_TRACE_PLOT_H

#include "tools/gpubuf/trace/measure.h"

/* One panel for each of the input's devices. False, with errno, if it could not be written. */
bool plot_memory(const char *path, const trace_input *input, const device_measurement *devices);

#endif
