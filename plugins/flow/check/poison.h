/* Poison: noise that marks bytes which must be overwritten, or must be left alone. */
#ifndef PLUGINS_FLOW_CHECK_POISON_H
#define PLUGINS_FLOW_CHECK_POISON_H

#include <gpubuf/flow.h>

/* The poison for one offset of an image. */
unsigned char poison_at(uint64_t seed, size_t offset);

void poison_fill(uint64_t seed, unsigned char *image, size_t offset, size_t bytes);

typedef enum {
    POISON_GONE,
    POISON_MAYBE, /* a word of it is left, which the program may have written by chance */
    POISON_LEFT,  /* more is left than chance explains once in a billion times */
} poison_result;

/* Looks for poison in a region of an image. Unless it is gone, `*offset` says where. */
poison_result poison_find(uint64_t seed, const unsigned char *image, const gpubuf_region *region,
                          size_t *offset);

#endif
