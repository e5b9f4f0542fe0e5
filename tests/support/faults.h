/* Injects failures in the driver or in malloc. A program that uses it lists $(FAULT_SOURCES). */
#ifndef TESTS_SUPPORT_FAULTS_H
#define TESTS_SUPPORT_FAULTS_H

#include <gpubuf/gpubuf.h>

typedef enum {
    FAULT_NONE,
    FAULT_DRIVER, /* needs the stand-in */
    FAULT_MALLOC,
} fault_kind;

typedef enum {
    FAULT_ONCE,
    FAULT_EVERY_CALL,   /* from then on every call of that kind fails, as on a broken machine */
    FAULT_ONE_FUNCTION, /* from then on every call of one of the driver's functions fails */
} fault_extent;

typedef struct {
    fault_kind kind;
    fault_extent extent;
    const char *function; /* for FAULT_ONE_FUNCTION, whose calls alone are then counted */
    uint64_t nth;         /* the first call to fail; 1 is the next */
} fault;

void fault_arm(fault planted);
/* Ends the fault, and keeps what fault_fired() says. */
void fault_stop(fault_kind kind);
/* The name of a call that has been failed since arming, or NULL. */
const char *fault_fired(fault_kind kind);
/* Whether such a fault may end in that status. */
bool fault_explains(fault_kind kind, gpubuf_status status);
/* A release never fails for want of host memory, unless it must write wrapped memory back. Whether
   the last error is that refusal. */
bool fault_stopped_write_back(void);
/* Whether the failed call gives a driver object back, so that its leak cannot be helped. */
bool fault_forces_leak(const char *call);

#endif
