/* Calls into the Python interpreter. It is not linked, so that C programs can use the libraries. */
#ifndef INTEROP_COMMON_PYTHON_H
#define INTEROP_COMMON_PYTHON_H

#include <gpubuf/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Raises this thread's last error in Python, if this thread is running Python. */
void python_raise_last_error(gpubuf_status status);

/* If this thread holds Python's global lock, lets go of it and returns what is needed to take it
   back; otherwise NULL. Other Python threads may have to run before a wait can end. */
void *python_drop_lock(void);
void python_retake_lock(void *dropped);

/* The pointer in a capsule that has this name, or NULL. */
void *python_capsule_pointer(void *capsule, const char *name);

#ifdef __cplusplus
}
#endif

#endif
