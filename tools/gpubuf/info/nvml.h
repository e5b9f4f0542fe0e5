/* NVIDIA's management library, which comes with the driver and needs no CUDA context. */
#ifndef TOOLS_GPUBUF_INFO_NVML_H
#define TOOLS_GPUBUF_INFO_NVML_H

#include <stdbool.h>
#include <stddef.h>

/* The free memory of the CUDA device of that number. False if the library is missing or refuses. */
bool nvml_free_bytes(int device, size_t *out);

#endif
