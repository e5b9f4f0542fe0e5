/* The activation. Its one operand is a tile, whose negative numbers become zero. */
#ifndef EXAMPLES_LAYERS_RELU_H
#define EXAMPLES_LAYERS_RELU_H

#include "examples/common/both_sides.h"
#include "examples/common/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

IF_LINKED device_function relu_cuda;
IF_LINKED device_function relu_opencl;

BOTH_SIDES void relu_at(const gpubuf_operand *tile, size_t row, size_t column)
{
    float *value = (float *)tile->pointer + row * tile->pitch + column;
    *value = *value < 0 ? 0 : *value;
}

static inline void relu_cpu(const gpubuf_operand *tile)
{
    for (size_t row = 0; row < tile->rows; row++) {
        for (size_t column = 0; column < tile->length; column++) {
            relu_at(tile, row, column);
        }
    }
}

#define RELU ((kernel){relu_cpu, relu_cuda, relu_opencl})

#ifdef __cplusplus
}
#endif

#endif
