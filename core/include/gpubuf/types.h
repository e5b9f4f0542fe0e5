/** @file
 * The handles, statuses and constants that applications and plugins share. */
#ifndef GPUBUF_TYPES_H
#define GPUBUF_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define GPUBUF_API extern "C" __attribute__((visibility("default")))
#else
/** Marks an exported function. */
#define GPUBUF_API extern __attribute__((visibility("default")))
#endif

#define GPUBUF_VERSION_MAJOR 0 /**< The release that these headers belong to. */
#define GPUBUF_VERSION_MINOR 2 /**< See GPUBUF_VERSION_MAJOR. */
#define GPUBUF_VERSION_PATCH 0 /**< See GPUBUF_VERSION_MAJOR. */

/** The result of a call. Numbers never change; later releases may add more. */
typedef enum gpubuf_status {
    GPUBUF_OK = 0,                  /**< Success. */
    GPUBUF_ERROR_INVALID = 1,       /**< A bad argument or handle, or a call out of turn. */
    GPUBUF_ERROR_RANGE = 2,         /**< A range outside its buffer, or a size that overflows. */
    GPUBUF_ERROR_OUT_OF_MEMORY = 3, /**< No room for data: the strategy or a limit refused. */
    GPUBUF_ERROR_SYSTEM = 4,        /**< The C library refused: heap, threads or files. */
    GPUBUF_ERROR_BUSY = 5,          /**< An open action or a fixed address is in the way. */
    GPUBUF_ERROR_CONFIG = 6,        /**< A bad configuration file, variable or override. */
    GPUBUF_ERROR_PLUGIN = 7,        /**< A plugin is missing or breaks its ABI. */
    GPUBUF_ERROR_NO_DEVICE = 8,     /**< No driver, or no GPU. */
    GPUBUF_ERROR_DRIVER = 9,        /**< A driver call failed; trying again may work. */
    GPUBUF_ERROR_DEVICE_FAULT = 10, /**< A kernel faulted; the device is lost to this process. */
    GPUBUF_ERROR_UNSUPPORTED = 11,  /**< This strategy or device cannot do that. */
    GPUBUF_ERROR_CAPTURING = 12,    /**< Not possible while the context captures a graph. */
    GPUBUF_ERROR_FORKED = 13,       /**< The runtime, or the GPU, belongs to the parent process. */
    GPUBUF_ERROR_CHECK = 14,        /**< `flow = check` caught a broken declaration. */
} gpubuf_status;

typedef struct gpubuf_runtime gpubuf_runtime; /**< A configuration with its plugins and memory. */
typedef struct gpubuf_context gpubuf_context; /**< One device with its streams, or the CPU. */
typedef struct gpubuf_buffer gpubuf_buffer;   /**< Elements that live on the host and devices. */
typedef struct gpubuf_action gpubuf_action;   /**< One kernel, library call or CPU access. */
typedef struct gpubuf_events gpubuf_events;   /**< A runtime's pool of reusable events. */

typedef struct CUstream_st *gpubuf_stream; /**< Is a CUstream and a cudaStream_t. */
typedef struct CUevent_st *gpubuf_event;   /**< Is a CUevent and a cudaEvent_t. */

#define GPUBUF_HOST (-1)           /**< In place of a device number: the CPU. */
#define GPUBUF_DEFAULT_DEVICE (-2) /**< In place of a device number: the configured one. */
#define GPUBUF_TO_END SIZE_MAX     /**< In place of a length: as many elements as remain. */
#define GPUBUF_ALIGNMENT 256       /**< Every buffer and block starts at a multiple of this. */

/** What is done with the declared elements. GPUBUF_WRITE promises to overwrite all of them. */
typedef enum gpubuf_mode {
    GPUBUF_READ = 1,
    GPUBUF_WRITE = 2,
    GPUBUF_READ_WRITE = 3,
} gpubuf_mode;

/** Where a strategy keeps a buffer's bytes. */
typedef enum gpubuf_memory_kind {
    GPUBUF_MEMORY_HOST = 1,     /**< Ordinary memory alone; the one "device" is the CPU. */
    GPUBUF_MEMORY_MIRRORED = 2, /**< A host copy and device copies, kept coherent. */
    GPUBUF_MEMORY_MAPPED = 3,   /**< Page-locked host memory that devices address directly. */
    GPUBUF_MEMORY_MANAGED = 4,  /**< Managed memory, whose pages the driver moves. */
} gpubuf_memory_kind;

/** How much a log message matters. */
typedef enum gpubuf_log_level {
    GPUBUF_LOG_ERROR = 1,
    GPUBUF_LOG_WARNING = 2,
    GPUBUF_LOG_INFO = 3,
    GPUBUF_LOG_DEBUG = 4,
} gpubuf_log_level;

/** Receives one counter. `name` is valid during the call only. */
typedef void gpubuf_stat_visitor(void *user, const char *name, uint64_t value);

#endif
