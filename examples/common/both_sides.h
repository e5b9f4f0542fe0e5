/* Marks an inline function that a CUDA kernel shares with its CPU twin. */
#ifndef EXAMPLES_COMMON_BOTH_SIDES_H
#define EXAMPLES_COMMON_BOTH_SIDES_H

#ifdef __CUDACC__
#define BOTH_SIDES __host__ __device__ static inline
#else
#define BOTH_SIDES static inline
#endif

#endif
