/*
 * Probes: questions about a CUDA driver that its documentation leaves open, and that gpubuf's code
 * relies on an answer to. A conformance test asserts a known answer; a probe finds one out.
 *
 * Each probe runs in a process of its own, with device 0's primary context current. It asks one or
 * more questions, and each answer is printed as a line of JSON. The process's end frees everything.
 */
#ifndef TESTS_STANDIN_PROBES_PROBE_H
#define TESTS_STANDIN_PROBES_PROBE_H

#include "plugins/backend/cuda/driver.h"
#include "tests/standin/standin.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum {
    AS_ASSUMED,
    DIFFERS_HARMLESSLY, /* gpubuf stays right, and is slower or needs more memory */
    CONTRADICTS,        /* gpubuf would fail or give wrong bytes: the process exits with 1 */
    MEASURED,
    SKIPPED
} outcome;

/* main.c */
__attribute__((format(printf, 1, 2))) void ask(const char *format, ...);
__attribute__((format(printf, 2, 3))) void answer(outcome kind, const char *format, ...);
/* Answers the open question and ends the process. */
__attribute__((format(printf, 2, 3))) _Noreturn void stop(outcome kind, const char *format, ...);

/* device.c */
extern cuda_driver cu;
extern const standin_controls *standin; /* NULL on a real driver */

void open_device(void);
CUcontext make_current(CUdevice device);

/* A function that gpubuf itself does not call. The probe is skipped if the driver lacks it. */
#define FUNCTION(name, version) ((PFN_cu##name##_v##version)function_or_skip("cu" #name, version))
void (*function_or_skip(const char *name, int version))(void);

/* For the calls that set a probe up: a failure ends it. */
#define MUST(call) must_succeed(call, #call)
void must_succeed(CUresult result, const char *call);
const char *result_name(CUresult result);

#define HAS(attribute) has_attribute(CU_DEVICE_ATTRIBUTE_##attribute)
bool has_attribute(CUdevice_attribute attribute);
bool are_peers(CUdevice device, CUdevice peer);

/* The stand-in's times mean nothing, so there a probe only rehearses, at a small size. */
static inline size_t full_or_rehearsal(size_t full, size_t rehearsal)
{
    return standin ? rehearsal : full;
}

double seconds_now(void);
double median(double *values, size_t count);
size_t free_device_bytes(void);

CUstream new_stream(void);
CUevent new_event(void);
CUdeviceptr device_memory(size_t bytes);
void *locked_memory(size_t bytes);
/* Ordinary memory that has not been touched. */
void *pageable_memory(size_t bytes);

CUmemAllocationProp memory_on(CUdevice device);
size_t mapping_granule(void);
/* Maps one new piece, and opens it to devices 0 to `device_count` - 1. */
CUresult map_piece(CUdeviceptr address, size_t bytes, const CUmemAllocationProp *properties,
                   int device_count);

/* NOT_SUPPORTED if the driver or the toolkit has no batched copies. */
CUresult copy_batch(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
                    CUstream stream);

/* One stream at a time can be stalled. It goes on at resume(), or `seconds` after resume_soon(). */
void stall(CUstream stream);
void resume(void);
void resume_soon(double seconds);
/* Whether the stall had ended when this was called. Waits for resume_soon(). */
bool had_resumed(void);

/* The probes, by file. */
void probe_copies_across_mappings(void); /* copies.c */
void probe_copies_between_gpus(void);
void probe_many_batches(void);
void probe_capture_survival(void); /* waits.c */
void probe_frees_wait(void);
void probe_shared_queues(void);
void probe_pageable_upload(void);
void probe_full_device(void); /* memory.c */
void probe_first_use(void);
void probe_reset(void);
void probe_page_locking_speed(void); /* speeds.c */
void probe_staging_speed(void);
void probe_mapping_cost(void);

#endif
