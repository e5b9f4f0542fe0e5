/*
 * What python/gpubuf/_cupy_allocator.py calls. These are exported, but are no part of the public
 * API: that file repeats the two structures.
 *
 * CuPy's allocator is any Python callable from a size to a MemoryPointer. Its CFunctionAllocator
 * would do, but that it names no stream, and turns a failure into a SystemError. So ours is a
 * built-in function, which allocates first and then has CuPy's own classes wrap the block.
 */
#ifndef INTEROP_HOOKS_CUPY_H
#define INTEROP_HOOKS_CUPY_H

#include <gpubuf/types.h>

typedef struct python_object python_object;

/* It must last, with its objects, for as long as the process. */
struct cupy_interpreter {
    /* CuPy's. */
    int (*current_device)(int skip_dispatch);
    intptr_t (*current_stream)(int device);

    /* Python's. */
    ptrdiff_t (*to_size)(python_object *number, python_object *overflow_error);
    python_object *(*from_size)(size_t value);
    python_object *(*error_occurred)(void);
    python_object *(*call_with_objects)(python_object *callable, ...);
    python_object *(*call)(python_object *callable, const char *format, ...);
    void (*decrement)(python_object *object);
    void *(*drop_lock)(void);
    void (*retake_lock)(void *dropped);

    python_object *memory_class;  /* CFunctionAllocatorMemory */
    python_object *adopt, *free;  /* the addresses of gpubuf_cupy_adopt and gpubuf_cupy_release */
    python_object *pointer_class; /* MemoryPointer */
    python_object *zero;
    python_object *collect;     /* gc.collect */
    python_object *raise_error; /* takes the size and the status */
};

struct cupy_usage {
    size_t used_bytes, held_back_bytes;
    size_t limit; /* zero is none */
};

GPUBUF_API void gpubuf_cupy_start(const struct cupy_interpreter *interpreter);

/* The allocator, as a METH_O function. */
GPUBUF_API python_object *gpubuf_cupy_call(python_object *self, python_object *size);

/* The `malloc` and `free` of a CFunctionAllocatorMemory whose `param` is its block. */
GPUBUF_API void *gpubuf_cupy_adopt(void *block, size_t bytes, int device);
GPUBUF_API void gpubuf_cupy_release(void *unused, void *block, int device);

GPUBUF_API gpubuf_status gpubuf_cupy_usage(int device, struct cupy_usage *out);
GPUBUF_API gpubuf_status gpubuf_cupy_set_limit(int device, size_t bytes);

#endif
