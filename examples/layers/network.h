/* A network of square, fully connected layers, whose weights stay in a mapped file. */
#ifndef EXAMPLES_LAYERS_NETWORK_H
#define EXAMPLES_LAYERS_NETWORK_H

#include "examples/common/example.h"

typedef struct {
    size_t layers, width;
    gpubuf_buffer *weights; /* Each layer's row-major matrix of floats, one after another. */
} network;

/* Maps the file, which is never written. With no `path` it makes a nameless one of `layers` random
   layers. Otherwise `layers` must be 0, and the file's size gives their number. */
network network_open(const session *s, const char *path, size_t layers, size_t width);

static inline gpubuf_operand network_layer(const network *net, size_t layer)
{
    return gpubuf_tile(net->weights, GPUBUF_READ, layer * net->width * net->width, net->width,
                       net->width, net->width);
}

/* Dies unless the network, run in doubles on the CPU, turns that row of input into that output. */
void network_check(const session *s, const network *net, const float *input, const float *output);

/* From -1 to 1, by Knuth's linear congruential generator. */
static inline float random_unit(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) * 0x1p-23F - 1;
}

#endif
