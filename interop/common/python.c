/* Calls into the Python interpreter, whose functions are looked up in the running process. */
#include "interop/common/python.h"

#include <gpubuf/runtime.h>

#include <dlfcn.h>

static bool python_says(const char *question)
{
    int (*ask)(void) = dlsym(RTLD_DEFAULT, question);
    return ask && ask();
}

void python_raise_last_error(gpubuf_status status)
{
    const bool no_memory = status == GPUBUF_ERROR_OUT_OF_MEMORY;
    void *const *type = dlsym(RTLD_DEFAULT, no_memory ? "PyExc_MemoryError" : "PyExc_RuntimeError");
    void (*raise_text)(void *type, const char *text) = dlsym(RTLD_DEFAULT, "PyErr_SetString");
    if (type && raise_text && python_says("Py_IsInitialized") && python_says("PyGILState_Check")) {
        raise_text(*type, gpubuf_last_error());
    }
}

/* The state of the thread that is running Python now: in older versions, of whichever that is. */
static void *running_thread_state(void)
{
    void *(*get)(void) = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked"); /* 3.13 and later */
    if (!get) {
        get = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    }
    return get ? get() : NULL;
}

void *python_drop_lock(void)
{
    if (!python_says("Py_IsInitialized")) {
        return NULL;
    }
    /* PyGILState_Check would say yes in every thread once there has been a subinterpreter. */
    void *(*own_thread_state)(void) = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    void *(*drop)(void) = dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
    const void *own = own_thread_state && drop ? own_thread_state() : NULL;
    return own && own == running_thread_state() ? drop() : NULL;
}

void python_retake_lock(void *dropped)
{
    void (*retake)(void *) = dropped ? dlsym(RTLD_DEFAULT, "PyEval_RestoreThread") : NULL;
    if (retake) {
        retake(dropped);
    }
}

void *python_capsule_pointer(void *capsule, const char *name)
{
    int (*is_valid)(void *, const char *) = dlsym(RTLD_DEFAULT, "PyCapsule_IsValid");
    void *(*get_pointer)(void *, const char *) = dlsym(RTLD_DEFAULT, "PyCapsule_GetPointer");
    return is_valid && get_pointer && is_valid(capsule, name) ? get_pointer(capsule, name) : NULL;
}
