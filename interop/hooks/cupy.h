/*
 * What python/gpubuf/_cupy_allocator.py calls. These are exported, but are no part of the public
 * API: that file repeats the two structures.
 *
 *   cupy.empty --> gpubuf_cupy_call --> CFunctionAllocator.malloc --> gpubuf_cupy_array_malloc
 *
 * CFunctionAllocator alone would do, but that it cannot fail: it turns an exception into a
 * SystemError. So gpubuf_cupy_call, a built-in Python function, stands in front of it.
 */
#ifndef INTEROP_HOOKS_CUPY_H
#define INTEROP_HOOKS_CUPY_H

#include <gpubuf/types.h>

typedef struct python_object python_object;

/* It must last, with its objects, for as long as the process. */
struct cupy_interpreter {
    intptr_t (*current_stream)(int device);                            /* CuPy's */
    python_object *(*call_with_objects)(python_object *callable, ...); /* the rest, Python's */
    python_object *(*call)(python_object *callable, const char *format, ...);
    void (*decrement)(python_object *object);
    void *(*drop_lock)(void);
    void (*retake_lock)(void *dropped);
    python_object *make_memory; /* CFunctionAllocator.malloc */
    python_object *collect;     /* gc.collect */
    python_object *raise_error; /* takes the size and the status */
};

struct cupy_usage {
    size_t used_bytes, held_back_bytes;
    size_t limit; /* zero is none */
};

GPUBUF_API void gpubuf_cupy_start(const struct cupy_interpreter *interpreter);

/* A METH_O function: takes a size, and gives a MemoryPointer. */
GPUBUF_API python_object *gpubuf_cupy_call(python_object *self, python_object *size);

/* For the CFunctionAllocator. The thread holds Python's global lock. */
GPUBUF_API void *gpubuf_cupy_array_malloc(void *unused, size_t bytes, int device);
GPUBUF_API void gpubuf_cupy_array_free(void *unused, void *pointer, int device);

GPUBUF_API gpubuf_status gpubuf_cupy_usage(int device, struct cupy_usage *out);
GPUBUF_API gpubuf_status gpubuf_cupy_set_limit(int device, size_t bytes);

#endif
