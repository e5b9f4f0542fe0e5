/** @file
 * Opening a runtime; its errors, log, counters and event pool. */
#ifndef GPUBUF_RUNTIME_H
#define GPUBUF_RUNTIME_H

#include <gpubuf/types.h>

/** The release of the library that is loaded, as "major.minor.patch". */
GPUBUF_API const char *gpubuf_version(void);

/** The status as it is spelt in C, such as "GPUBUF_ERROR_BUSY". Never NULL. */
GPUBUF_API const char *gpubuf_status_name(gpubuf_status status);

/** The cause of this thread's last failure, and what to do. Valid until its next gpubuf call. */
GPUBUF_API const char *gpubuf_last_error(void);

/** For libraries built on gpubuf: makes `message` this thread's last error. Returns `status`. */
GPUBUF_API gpubuf_status gpubuf_set_last_error(gpubuf_status status, const char *message);

/** Receives one message, without a newline, on any thread. It must not call gpubuf. */
typedef void gpubuf_logger(void *user, gpubuf_log_level level, const char *message);

/** Replaces the logger of the whole process. NULL restores the default, standard error. */
GPUBUF_API void gpubuf_set_logger(gpubuf_logger *logger, void *user);

/**
 * Reads the configuration, loads its plugins and starts the driver.
 *
 * @param path      The configuration file, or NULL to search for gpubuf.ini.
 * @param overrides NULL, or a list like `{"pool.upstream=host", NULL}`, which wins over the rest.
 * @param out       Receives the runtime; end it with gpubuf_close().
 */
GPUBUF_API gpubuf_status gpubuf_open(const char *path, const char *const *overrides,
                                     gpubuf_runtime **out);

/**
 * Gives the one runtime that the process's libraries share, and with it one pool, one limit and
 * each other's buffers. The first call opens it, as gpubuf_open() with no path or overrides does.
 * Each call needs a gpubuf_close() of its own. Any thread may call it.
 *
 * It stays the shared one until it has no opener, buffer or context left; a later call then opens
 * another. A forked child does not get its parent's.
 */
GPUBUF_API gpubuf_status gpubuf_open_shared(gpubuf_runtime **out);

/**
 * Makes this runtime the one that gpubuf_open_shared() gives, so that an application can choose
 * its settings. It needs no extra close. GPUBUF_ERROR_BUSY if another is shared already.
 */
GPUBUF_API gpubuf_status gpubuf_share(gpubuf_runtime *runtime);

/**
 * Gives up the runtime. Other openers, buffers and contexts keep it working until the last goes;
 * that last call blocks until queued work has finished, and frees all memory. Under `flow = check`,
 * the last opener hears of leaks as GPUBUF_ERROR_CHECK, and has closed it all the same. It stays
 * open after GPUBUF_ERROR_CAPTURING: this was that last call, and a capture kept it from waiting.
 */
GPUBUF_API gpubuf_status gpubuf_close(gpubuf_runtime *runtime);

/** False when the "device" is the CPU: run the CPU path on the pointers that actions give. */
GPUBUF_API bool gpubuf_has_device(const gpubuf_runtime *runtime);

/** How many devices contexts can be made on. Without a GPU it is 1: the CPU. */
GPUBUF_API int gpubuf_device_count(const gpubuf_runtime *runtime);

/**
 * One counter by name, such as "bytes_to_device", summed over the devices. "bytes_to_device.1" is
 * that of device 1 alone. An unknown name is GPUBUF_ERROR_INVALID.
 */
GPUBUF_API gpubuf_status gpubuf_stat(gpubuf_runtime *runtime, const char *name, uint64_t *out);

/** Shows `visit` every counter once, summed over the devices. */
GPUBUF_API gpubuf_status gpubuf_stat_each(gpubuf_runtime *runtime, gpubuf_stat_visitor *visit,
                                          void *user);

/** Lowers each counter whose name ends in "_peak" to the present value of what it follows. */
GPUBUF_API gpubuf_status gpubuf_reset_peaks(gpubuf_runtime *runtime);

/**
 * Gives idle memory back to the driver: this runtime's, and that of every other in the process.
 * Blocks for work that is pending on that memory, and for a fetch ahead that is under way.
 */
GPUBUF_API gpubuf_status gpubuf_trim(gpubuf_runtime *runtime);

/**
 * Frees the gpubuf_malloc() blocks of one device that its library merely holds on to. It may block.
 * It runs on any thread, inside gpubuf_trim() or any call that allocates, so it must not wait for a
 * lock that is held around those. It may free, but not use buffers or close a runtime.
 */
typedef void gpubuf_reclaimer(void *user, int device);

/**
 * For a library that caches above gpubuf_free(). Until the runtime ends, `reclaim` is called at
 * each trim, and when any runtime of the process is short of memory, before buffers are spilled.
 */
GPUBUF_API gpubuf_status gpubuf_add_reclaimer(gpubuf_runtime *runtime, gpubuf_reclaimer *reclaim,
                                              void *user);

/**
 * From now on the device seems full once the runtime has taken `bytes` of it; SIZE_MAX ends that.
 * What was taken before stays usable. `device_limit` holds as well.
 */
GPUBUF_API gpubuf_status gpubuf_cap_device_memory(gpubuf_runtime *runtime, int device,
                                                  size_t bytes);

/** Device memory that the runtime has just taken from the driver, or is about to give back. */
typedef struct gpubuf_memory_change {
    void *address;  /**< NULL for all that was taken before the watcher was added. */
    size_t bytes;   /**< Never zero. */
    int device;     /**< Where the memory is. */
    bool is_taken;  /**< Otherwise it is given back. */
    bool is_mapped; /**< Part of a larger run of addresses, which comes and goes in any pieces. */
} gpubuf_memory_change;

/** Runs on the thread that causes the change, and on several at once. It must not call gpubuf. */
typedef void gpubuf_memory_watcher(void *user, const gpubuf_memory_change *change);

/**
 * Until the runtime starts to close, tells `watch` of each change to the counter "device_reserved".
 * The changes add up to that counter, if no other thread allocates during this call.
 */
GPUBUF_API gpubuf_status gpubuf_add_memory_watcher(gpubuf_runtime *runtime,
                                                   gpubuf_memory_watcher *watch, void *user);

/** The pool of events that orders this runtime's streams. It lives as long as the runtime. */
GPUBUF_API gpubuf_status gpubuf_events_provider(gpubuf_runtime *runtime, gpubuf_events **out);

/** Lends an event of `device`, without timing. GPUBUF_ERROR_NO_DEVICE without a GPU. */
GPUBUF_API gpubuf_status gpubuf_events_acquire(gpubuf_events *events, int device,
                                               gpubuf_event *out);

/** Takes back a lent event, which may still be pending. */
GPUBUF_API gpubuf_status gpubuf_events_release(gpubuf_events *events, gpubuf_event event);

/** How many events the pool has made, and how often it has used one again instead. */
GPUBUF_API gpubuf_status gpubuf_events_counts(gpubuf_events *events, uint64_t *created,
                                              uint64_t *reused);

#endif
