/**
 * @file
 * Everything that an application needs. C11 and C++; no CUDA header is required.
 *
 * Rules for every call:
 * - A fallible call returns a gpubuf_status and words the cause in gpubuf_last_error(). When it
 *   fails, its outputs and all buffer contents are as they were.
 * - Offsets, lengths and strides count elements, unless the parameter is named `bytes`.
 * - A call does not wait for the device unless its text says that it blocks.
 * - Runtimes and buffers may be shared between threads. A context, with its open actions, is used
 *   by one thread at a time.
 * - Releasing, closing or freeing NULL succeeds. A getter given a bad handle returns zero.
 */
#ifndef GPUBUF_GPUBUF_H
#define GPUBUF_GPUBUF_H

#include <gpubuf/action.h>
#include <gpubuf/buffer.h>
#include <gpubuf/context.h>
#include <gpubuf/private_pool.h>
#include <gpubuf/runtime.h>
#include <gpubuf/types.h>

#endif
