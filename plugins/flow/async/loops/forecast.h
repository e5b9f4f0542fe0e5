/*
 * The forecast: finds the loop that a program repeats, and follows the program round it.
 *
 *   history   ... c d a b c d a b           what the program has done, newest last
 *   loop              a b c d               what it is expected to do, round and round
 *                         ^ cursor          what is expected next
 *
 * use    one operand, or the release of a buffer
 * step   the uses of one action, which are neighbours in the history and in the loop
 * role   what a buffer is called here, so that one made anew in each pass has one name (roles.h)
 * pass   once round the loop
 *
 * A step that is not the expected one is a surprise. If it comes a little later in the loop, the
 * steps between were skipped. Otherwise it is new, and joins the loop. A step that is always
 * skipped leaves it, and too many surprises end the loop. Nothing here knows of copies, locks or a
 * driver.
 */
#ifndef PLUGINS_FLOW_ASYNC_LOOPS_FORECAST_H
#define PLUGINS_FLOW_ASYNC_LOOPS_FORECAST_H

#include <gpubuf/flow.h>

enum {
    /* Enough for a thousand layers of 16 operands. The history is twice this, about 3 MiB. */
    MOST_LOOP_USES = 16384,
    MOST_STEP_USES = MOST_LOOP_USES / 4
};

enum use_kind {
    USE_READ = GPUBUF_READ,
    USE_WRITE = GPUBUF_WRITE,
    USE_READ_WRITE = GPUBUF_READ_WRITE,
    USE_HOST_WRITE, /* what was fetched before it is stale */
    USE_RELEASE
};

struct loop_use {
    gpubuf_region region; /* what the operand declared, or the whole of its window */
    /* If that is a box, `region` is its bounds, and these are its rows; or else zero. */
    size_t row_bytes, row_stride;
    size_t bytes;       /* of device memory: its window's, or its buffer's */
    size_t offset;      /* that the operand declared, if it has a window; else zero */
    uint64_t signature; /* equal for the same use of the same step; set by forecast_step */
    uint32_t role;
    uint32_t backlog; /* how many uses the device was behind at its step; zero if not measured */
    uint16_t index, step_length; /* its place in its step; set by forecast_step */
    enum use_kind kind;
    bool is_window;
    bool is_in_slot; /* its copy has more memory than `bytes`; see schedule.h */
};

/* What schedule.c has decided for a use. Distances count uses. All zero decides nothing. */
struct decision {
    size_t slot_bytes; /* unless zero, what its fetch should allocate: see schedule.h */
    /* Unless zero, the next use of its bytes reads this larger window, which it should have too. */
    gpubuf_region wider;
    uint32_t until_next;       /* the next use of the same copy */
    uint32_t since_last;       /* the one before */
    uint32_t since_host_write; /* zero if the host does not write it between those two */
    uint32_t lead;             /* if it `arrives`: how long before its use there is room for it */
    bool arrives;              /* its copy is not on the device before it */
    bool leaves;               /* its copy should make room for others after it */
    bool is_first, is_last;    /* of its buffer's life */
    bool is_dirty;             /* after it, its copy has bytes that the host lacks */
    bool is_saved;             /* those are written back straight after it */
};

struct expected_use {
    struct loop_use use;
    struct decision decision;
    uint8_t ran;    /* a bit for each of the last passes, newest lowest: its step was not skipped */
    uint8_t passes; /* how many of those bits count */
    bool was_kept;  /* by the last schedule, until its next use */
    uint8_t host_read; /* likewise: the host then read its bytes before their next use */
};

/* All zero is a forecast that has seen nothing. */
struct forecast {
    struct loop_use *history;
    size_t history_length, history_capacity;
    size_t until_search; /* steps before the history is next searched for a loop */

    struct expected_use *loop;
    size_t length, capacity; /* `length` is zero while no loop is known */
    size_t cursor;
    uint64_t version;    /* changes whenever `loop` needs another schedule */
    size_t followed;     /* uses since the loop was found */
    unsigned surprises;  /* rises with each, and falls with each step that was expected */
    unsigned distrust;   /* how many loops in a row have ended within their first passes */
    size_t until_steady; /* uses before the latest step that was skipped or new is forgotten */
    bool would_fit;      /* the loop, as it was found */
    bool is_strict;      /* such a loop has ended, and no larger one has lasted since */
};

/*
 * Tells of the program's next step. A loop is of interest only if it about fills `room` bytes.
 * Returns how many uses the cursor has moved over, skipped ones included; they are now just behind
 * it. If malloc fails, the forecast only knows less.
 */
size_t forecast_step(struct forecast *forecast, struct loop_use *uses, size_t count, size_t room);

/* Tells that the host has read a region of a role's buffer. That is no step. */
void forecast_host_read(struct forecast *forecast, uint32_t role, const gpubuf_region *region);

/* Frees its memory, and makes it all zero but for its version. */
void forecast_clear(struct forecast *forecast);

/* The use that is expected `distance` uses after the next one. */
static inline struct expected_use *forecast_ahead(const struct forecast *forecast, size_t distance)
{
    return &forecast->loop[(forecast->cursor + distance) % forecast->length];
}

/* The use that was expected `distance` uses ago; 1 is the latest. */
static inline struct expected_use *forecast_behind(const struct forecast *forecast, size_t distance)
{
    return forecast_ahead(forecast, forecast->length - distance);
}

/* Whether its step runs in at least half the passes, so that fetching for it pays. */
static inline bool is_likely(const struct expected_use *expected)
{
    return 2 * __builtin_popcount(expected->ran) >= expected->passes;
}

/* Whether the host reads its bytes in every pass, and not just for a checkpoint. */
static inline bool is_read_by_host(const struct expected_use *expected)
{
    /* The newest bit is for a read that may be still to come. */
    return (expected->host_read & 3U) == 3U || (expected->host_read & 6U) == 6U;
}

/* Whether steps have lately been skipped, or added. */
static inline bool forecast_is_erratic(const struct forecast *forecast)
{
    return forecast->length && forecast->until_steady;
}

static inline bool is_on_device(const struct loop_use *use)
{
    return use->kind <= USE_READ_WRITE;
}

/* Tells the copies of one role apart. */
static inline size_t window_key(const struct loop_use *use)
{
    return use->is_window ? use->region.offset + 1 : 0;
}

#endif
