/* The search tree of a set's stretches, ordered by their starts. */
#ifndef PLUGINS_SUPPORT_RANGES_TREE_H
#define PLUGINS_SUPPORT_RANGES_TREE_H

#include "plugins/support/ranges/ranges.h"

/* The first stretch that ends after `offset`, or NULL. */
struct stretch *tree_first_after(const ranges *set, size_t offset);

/* The stretch overlaps no other. Its ends may move later, as long as that stays so. */
void tree_insert(ranges *set, struct stretch *added);

/* Takes the stretch out, and frees nothing. */
void tree_remove(ranges *set, const struct stretch *removed);

#endif
