/* Searches a history for the loop that it ends in. */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_PERIOD_H
#define PLUGINS_FLOW_ASYNC_LOOPS_PERIOD_H

#include "plugins/flow/async/loops/forecast.h"

/*
 * How many of the latest uses are one pass of the shortest loop that takes more than `room` bytes,
 * or zero. Each level of `distrust` doubles how much of it must have come twice. Takes linear time.
 */
size_t find_period(const struct loop_use *history, size_t length, size_t room, unsigned distrust);

/* Whether the copies of the latest `period` uses take more than `room` bytes. */
bool loop_exceeds(const struct loop_use *history, size_t length, size_t period, size_t room);

#endif
