/*
 * The model test's state. A random program takes steps. Each step makes calls of the library, and
 * tells a reference model, which shares no code with it, what those calls promise.
 *
 *   world --+-- handles[] --> backing --> shadow      the expected value and place of each byte
 *           +-- open[]    --> parts of backings       actions that are prepared and not ended
 *           +-- blocks[]  --> shadow                  memory from gpubuf_malloc
 *           +-- contexts[]
 *           +-- tape                                  what kernels write and what they saw
 *
 * A *handle* is a buffer or a view, and its *backing* the bytes that all such handles share. A
 * *part* is what one operand declares. A step is *exact* if the model knows how many bytes it must
 * move; then the library's counters must agree.
 */
#ifndef TESTS_MODEL_WORLD_H
#define TESTS_MODEL_WORLD_H

#include "common/compiler.h"
#include "tests/model/program.h"
#include "tests/model/tape.h"
#include "tests/support/driver.h"
#include "tests/support/random.h"
#include "tests/support/require.h"

enum {
    CONTEXTS = 6, /* context 0 is the host */
    HANDLES = 10,
    OPEN_ACTIONS = 3,
    BLOCKS = 4,
    USUAL_OPERANDS = 3, /* so many always fit */
    MAX_OPERANDS = 12,
    MAX_PLANES = 6,
    MAX_PART_BYTES = 8192,
    MAX_WRAPPED_BYTES = 192 * 1024,
};

/* A context. It may be replaced, always by one of the same place. */
typedef struct {
    gpubuf_context *context;
    int place;
    gpubuf_stream borrowed;
    bool at_once; /* it has GPUBUF_CONTEXT_RECORD_AT_ONCE */
} context_slot;

/* The bytes that a buffer and its views share. */
typedef struct backing {
    struct backing *next; /* in the world's list */
    shadow shadow;
    size_t element_size;
    size_t most_spare; /* that a copy may have past the end, since a resize */
    size_t row_stride; /* of most of its tiles, so that they meet as in a matrix */
    int handles;
    int open_uses;
    uint8_t *wrapped;
    context_slot *wrapped_at;
    bool read_only;
    bool fixed;
    unsigned acquired_at; /* a bit for each place where an acquired address may not have ended */
    bool host_address_given;
    bool used_since_raw; /* so its raw address needs a wait */
    bool inexact;        /* the promises leave open where its bytes are current */
    size_t first_stride; /* since it was last written whole; 0 if none */
    bool may_widen;      /* another, or a fine one, has come since: more than is stale may move */
} backing;

typedef struct {
    gpubuf_buffer *buffer; /* NULL in a free slot */
    backing *backing;
    size_t offset, length; /* elements of the backing */
    bool is_view;
    context_slot *fixed_at;
    gpubuf_mode fixed_mode;
    void *fixed_address;
    int repeated_fixes; /* beyond the first */
} handle;

/* Some elements of a handle, and what is done with them. */
typedef struct {
    backing *backing;
    gpubuf_operand operand;
    gpubuf_region region; /* the same in bytes of the backing; of a box, the first plane */
    size_t plane_pitch;   /* of a box that is prepared */
} part;

static inline size_t planes_of(const part *what)
{
    return gpubuf_operand_planes(&what->operand);
}

/* A part that is no box is its own only plane. */
static inline gpubuf_region plane_of(const part *what, size_t plane)
{
    gpubuf_region region = what->region;
    region.offset += plane * what->operand.reserved[1] * what->backing->element_size;
    return region;
}

typedef struct {
    gpubuf_action *action; /* NULL in a free slot */
    context_slot *on;
    bool will_cancel;
    size_t count;
    part parts[MAX_OPERANDS];
} open_action;

/* Memory from gpubuf_malloc(). */
typedef struct {
    void *pointer; /* NULL in a free slot */
    context_slot *on;
    shadow shadow;
} block;

typedef struct {
    const program *program;
    program_totals *totals;
    uint64_t random; /* chooses what is done; a loop rewinds it */
    uint64_t noise;  /* chooses the values written and the faults, which must differ in each pass */
    size_t step;
    gpubuf_runtime *runtime;
    tape *tape;
    context_slot contexts[CONTEXTS];
    backing *backings;
    handle handles[HANDLES];
    open_action open[OPEN_ACTIONS];
    block blocks[BLOCKS];
    traffic expected;    /* of this step */
    bool step_may_widen; /* it has used a backing that may */
    bool step_inexact;   /* so `expected` is not checked */
    bool step_may_not_fit;
    bool leak_forced;             /* a call that frees was made to fail */
    bool may_have_unsaved_writes; /* check could not end an action, while others were open */
} world;

typedef enum {
    SHAPE_RANGE,
    SHAPE_STRIDED,
    SHAPE_ANY,
} part_shape;

static inline unsigned place_bit(int place)
{
    return 1U << (unsigned)(place - GPUBUF_HOST);
}

/* What a tight limit leaves: enough for any one action. */
static inline size_t room_bytes(const program *setup)
{
    return setup->large ? 16 * MIB : 64 * KIB;
}

/* choose.c */
context_slot *choose_context(world *self);
context_slot *choose_device_context(world *self);
handle *choose_handle(world *self); /* NULL if there is none */
gpubuf_mode choose_mode(world *self);
/* A random part of `of`, or of any handle for NULL. Its mode is `mode`, or where that would be
   misuse another. False if there is none. */
bool choose_part(world *self, handle *of, part_shape shape, gpubuf_mode mode, part *out);
/* The same in exactly that mode, and clear of every open action. */
bool choose_free_part(world *self, part_shape shape, gpubuf_mode mode, part *out);

/* world.c */
__attribute__((format(printf, 2, 3))) void narrate(const world *self, const char *format, ...);
void narrate_part(const world *self, const char *call, const context_slot *where, const part *what);
bool conflicts_with(const open_action *open, const part *what);
bool is_held(const world *self, const part *what);
bool may_read(const world *self, const part *what);
void mark_used(world *self, backing *bytes);
/* Tells the model of a use that succeeded: first every read of an action, then every write. */
void expect_read(world *self, const part *what, int place);
void expect_write(world *self, const part *what, int place);
part all_of(const handle *of, gpubuf_mode mode);
/* A view of a contiguous part, to be released by the caller. */
gpubuf_buffer *view_of(const part *what);

/* Makes the call, and tells whether it succeeded. Aborts if it fails without a good reason. */
#define ATTEMPT(self, call) (arm_fault(self), call_succeeded((self), #call, (call)))
/* Makes a call that releases something. Only a planted fault may refuse it, and then it must
   succeed when it is made again. */
#define INSIST(self, call)                                                                         \
    (arm_fault(self), release_was_refused((self), #call, (call)) ? REQUIRE_OK(call) : (void)0)
void arm_fault(world *self);
bool release_was_refused(world *self, const char *call, gpubuf_status status);
bool call_succeeded(world *self, const char *call, gpubuf_status status);

#endif
