/* Plants one failure in the driver or in malloc. A program that uses it lists $(FAULT_SOURCES). */
#ifndef TESTS_SUPPORT_FAULTS_H
#define TESTS_SUPPORT_FAULTS_H

#include <gpubuf/gpubuf.h>

typedef enum {
    FAULT_NONE,
    FAULT_DRIVER, /* needs the stand-in */
    FAULT_MALLOC,
} fault_kind;

/* The nth call of that kind from now fails once; 1 is the next, and 0 disarms. */
void fault_arm(fault_kind kind, uint64_t nth);
/* The name of the call that has been failed since, or NULL. */
const char *fault_fired(fault_kind kind);
/* Whether such a fault may end in that status. */
bool fault_explains(fault_kind kind, gpubuf_status status);
/* Whether the failed call gives a driver object back, so that its leak cannot be helped. */
bool fault_forces_leak(const char *call);

#endif
