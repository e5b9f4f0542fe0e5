/* Lets a C test see the exception that PyTorch would. */
#ifndef TESTS_INTEROP_CATCH_H
#define TESTS_INTEROP_CATCH_H

#include <gpubuf/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The text of what gpubuf_torch_malloc() throws, or "" if it succeeds. */
const char *thrown_by_torch_malloc(size_t bytes, int device, gpubuf_stream stream);

#ifdef __cplusplus
}
#endif

#endif
