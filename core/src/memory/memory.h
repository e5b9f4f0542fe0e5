/*
 * Memory that the core hands out or counts. It sits on both sides of the pool:
 *
 *   gpubuf_malloc --> allocator --> pool --> meter --> pinned --> driver
 *                         |           ^
 *                    block table      +-- for_flows <-- the flow, for buffers' copies
 *
 *   allocator     one context's gpubuf_malloc and gpubuf_free, without the checks of arguments
 *   block table   the *live blocks* that one context has allocated, by address
 *   private/      private pools, which divide blocks of the allocator's for graphs
 *   usage         the bytes in use above the pool, and their peak
 *   reclaim       when a request is refused, gets idle memory back from reclaimers and runtimes
 *   meter         counts what is taken from the driver, and applies the limits (meter_accounts.c)
 */
#ifndef CORE_SRC_MEMORY_MEMORY_H
#define CORE_SRC_MEMORY_MEMORY_H

#include "core/src/memory/allocator.h"
#include "core/src/memory/block_table.h"
#include "core/src/memory/for_flows.h"
#include "core/src/memory/meter.h"
#include "core/src/memory/private/private_pool.h"

#endif
