/* Checks every invariant of an arena that no other thread is using. */
#ifndef TESTS_STRATEGY_POOL_WALKER_H
#define TESTS_STRATEGY_POOL_WALKER_H

#include "plugins/strategy/pool/arena.h"

/* Aborts, naming the first that is broken. */
void walk_arena(const arena *walked);

#endif
