/** @file
 * Actions: declaring what a kernel, a library call or the CPU reads and writes; and waiting. */
#ifndef GPUBUF_ACTION_H
#define GPUBUF_ACTION_H

#include <gpubuf/types.h>

/** Flags of a gpubuf_operand. */
enum {
    /** As gpubuf_box() sets: `reserved` holds the number of planes, and then their stride. */
    GPUBUF_OPERAND_BOX = 1 << 8,
};

/** The elements that an action uses of one buffer. Overlapping operands of an action alias. */
typedef struct gpubuf_operand {
    gpubuf_buffer *buffer; /**< Of the context's runtime. */
    gpubuf_mode mode;      /**< GPUBUF_WRITE promises to overwrite all that is declared. */
    uint32_t flags;        /**< Zero, or GPUBUF_OPERAND_BOX. */
    size_t offset;         /**< The first element. */
    size_t length;         /**< Elements in a row; may be GPUBUF_TO_END unless it is a tile. */
    size_t rows;           /**< Above 1: a tile of `rows` runs of `length` elements. */
    size_t row_stride;     /**< For a tile: elements from row to row, at least `length`. */
    void *pointer;        /**< Out: the element at `offset`, until the action ends; NULL if none. */
    size_t pitch;         /**< Out: elements from row to row at `pointer`. Not always row_stride. */
    uint64_t reserved[2]; /**< Zero, unless it is a box. */
} gpubuf_operand;

/** An operand for `rows` runs of `length` elements, `row_stride` apart. */
static inline gpubuf_operand gpubuf_tile(gpubuf_buffer *buffer, gpubuf_mode mode, size_t offset,
                                         size_t length, size_t rows, size_t row_stride)
{
    gpubuf_operand operand = {buffer, mode, 0, offset, length, rows, row_stride, NULL, 0, {0, 0}};
    if (rows == 0) {
        operand.length = 0;
    }
    return operand;
}

/**
 * An operand for `planes` tiles, `plane_stride` elements apart: a block of a 3D grid. Each plane
 * must end before the next begins. Once it is prepared, element (x, y, z) of the box is at
 * `pointer` + z * gpubuf_action_plane_pitch() + y * `pitch` + x.
 */
static inline gpubuf_operand gpubuf_box(gpubuf_buffer *buffer, gpubuf_mode mode, size_t offset,
                                        size_t length, size_t rows, size_t row_stride,
                                        size_t planes, size_t plane_stride)
{
    gpubuf_operand operand = gpubuf_tile(buffer, mode, offset, length, rows, row_stride);
    operand.flags = GPUBUF_OPERAND_BOX;
    operand.reserved[0] = planes;
    operand.reserved[1] = plane_stride;
    return operand;
}

/** How many planes it has: 1 unless it is a box. */
static inline size_t gpubuf_operand_planes(const gpubuf_operand *operand)
{
    return operand->flags & GPUBUF_OPERAND_BOX ? operand->reserved[0] : 1;
}

/** An operand for `length` elements from `offset` on. */
static inline gpubuf_operand gpubuf_range(gpubuf_buffer *buffer, gpubuf_mode mode, size_t offset,
                                          size_t length)
{
    return gpubuf_tile(buffer, mode, offset, length, 1, 0);
}

/** An operand that reads the whole buffer. */
static inline gpubuf_operand gpubuf_reads(gpubuf_buffer *buffer)
{
    return gpubuf_range(buffer, GPUBUF_READ, 0, GPUBUF_TO_END);
}

/** An operand that overwrites the whole buffer without reading it. */
static inline gpubuf_operand gpubuf_writes(gpubuf_buffer *buffer)
{
    return gpubuf_range(buffer, GPUBUF_WRITE, 0, GPUBUF_TO_END);
}

/** An operand that reads and writes the whole buffer. */
static inline gpubuf_operand gpubuf_updates(gpubuf_buffer *buffer)
{
    return gpubuf_range(buffer, GPUBUF_READ_WRITE, 0, GPUBUF_TO_END);
}

/** Flags of gpubuf_prepare_action_with(). */
enum {
    GPUBUF_ACTION_TRY = 1,       /**< Fail as busy instead of waiting for another action to end. */
    GPUBUF_ACTION_ALL_WRITE = 2, /**< Every GPUBUF_READ operand counts as GPUBUF_READ_WRITE. */
    /**
     * Its kernel waits for another rank, as NCCL's do. The work already on the stream gets an event
     * first, so that no later wait for that work waits for this kernel too, which could deadlock.
     * For a captured kernel, give the flag to the action around the graph's launch.
     */
    GPUBUF_ACTION_COLLECTIVE = 4,
};

/**
 * Opens an action: gives every operand a pointer on the context's side, or fails and holds none.
 *
 * On a device, stale bytes are queued and the context's stream is ordered after conflicting work;
 * launch on that stream, then register. On a host context it blocks until the CPU may go ahead.
 *
 * The action holds its ranges until it ends. A prepare that conflicts with them waits, unless its
 * own thread holds an action of the same runtime, when it is GPUBUF_ERROR_BUSY. A nested prepare on
 * the same context may use an open action's ranges, in modes that the open action has. `operands`
 * is not used after the call returns.
 *
 * If a thread ends with an action open, a warning is logged. Another thread may still end that
 * action; until then, a prepare that would wait for it is GPUBUF_ERROR_BUSY.
 */
GPUBUF_API gpubuf_status gpubuf_prepare_action(gpubuf_context *context, gpubuf_operand *operands,
                                               size_t count, gpubuf_action **out);

/**
 * The general form. `flags` are GPUBUF_ACTION_ flags. `label`, unless NULL, names the action in
 * errors and timelines, and must last until the action ends.
 */
GPUBUF_API gpubuf_status gpubuf_prepare_action_with(gpubuf_context *context,
                                                    gpubuf_operand *operands, size_t count,
                                                    uint32_t flags, const char *label,
                                                    gpubuf_action **out);

/** gpubuf_prepare_action() with GPUBUF_ACTION_TRY. A host context still waits for the device. */
GPUBUF_API gpubuf_status gpubuf_try_prepare_action(gpubuf_context *context,
                                                   gpubuf_operand *operands, size_t count,
                                                   gpubuf_action **out);

/** gpubuf_prepare_action() with GPUBUF_ACTION_ALL_WRITE. */
GPUBUF_API gpubuf_status gpubuf_prepare_action_all_write(gpubuf_context *context,
                                                         gpubuf_operand *operands, size_t count,
                                                         gpubuf_action **out);

/**
 * The elements from plane to plane at the pointer of an open action's box, which in a window is not
 * `plane_stride`. `operand_index` counts all the operands that were prepared. Zero for an operand
 * that is empty or is no box, and if there is no such action or operand.
 */
GPUBUF_API size_t gpubuf_action_plane_pitch(const gpubuf_action *action, size_t operand_index);

/**
 * Ends an action whose work is queued, or done: its writes become the contents. Open actions end
 * in any order. The action has ended whatever the status, but for GPUBUF_ERROR_CAPTURING and
 * GPUBUF_ERROR_INVALID.
 *
 * If it held wrapped memory that this thread has released, it also writes that back, and blocks.
 * Should that fail, keep the memory until gpubuf_trim() succeeds, which tries again. Should another
 * thread's action hold it while this thread has one more open, the write-back is left to the end of
 * the former: the status is then GPUBUF_ERROR_BUSY, unless the memory has a release callback.
 */
GPUBUF_API gpubuf_status gpubuf_register_action(gpubuf_action *action);

/**
 * gpubuf_register_action() of an action that wrote every operand. If one was prepared only for
 * reading it is GPUBUF_ERROR_INVALID, since others may be reading it too.
 */
GPUBUF_API gpubuf_status gpubuf_register_action_all_write(gpubuf_action *action);

/** Ends an action that wrote nothing. It may have queued reads. */
GPUBUF_API gpubuf_status gpubuf_cancel_action(gpubuf_action *action);

/** Blocks until the operands may be used from outside the stream, as CUDA-aware MPI does. */
GPUBUF_API gpubuf_status gpubuf_wait_till_ready(gpubuf_action *action);

/**
 * Starts what preparing these operands would do, and holds nothing. Operands that an open action
 * is writing are skipped. It does not block, even on a host context, except for pageable memory
 * and when memory is short.
 */
GPUBUF_API gpubuf_status gpubuf_prefetch(gpubuf_context *context, const gpubuf_operand *operands,
                                         size_t count);

/**
 * Says whether preparing these operands would go ahead at once. It never blocks, and starts and
 * holds nothing: call gpubuf_prefetch() first, then poll. Another thread may change the answer.
 *
 * It is false while another action conflicts. On a host context it is also false until the bytes
 * have arrived, and the device has finished with them. On a device, whose stream does the waiting,
 * it is false if pageable memory would have to be uploaded, or buffers spilled. The waits that the
 * flows `sync` and `check` add do not count.
 */
GPUBUF_API gpubuf_status gpubuf_is_ready(gpubuf_context *context, const gpubuf_operand *operands,
                                         size_t count, bool *out);

/** Makes the host side current. Blocks. */
GPUBUF_API gpubuf_status gpubuf_synchronize_to_host(gpubuf_buffer *buffer);

/** Makes the context's device current, ahead of what its stream does next. */
GPUBUF_API gpubuf_status gpubuf_synchronize_to_device(gpubuf_buffer *buffer,
                                                      gpubuf_context *context);

/** Blocks until every registered write to the buffer, and every transfer, has finished. */
GPUBUF_API gpubuf_status gpubuf_wait_till_finished(gpubuf_buffer *buffer);

/** Blocks until every registered read and write of the buffer has finished. */
GPUBUF_API gpubuf_status gpubuf_wait_till_released(gpubuf_buffer *buffer);

#endif
