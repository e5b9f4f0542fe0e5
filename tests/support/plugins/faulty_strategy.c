/* A strategy that passes everything to its upstream, but for the fault that $TEST_FAULT names. */
#include "tests/support/plugins/faulty.h"

#include <fcntl.h>
#include <gpubuf/strategy.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SKEW = 16,
    ODD_SIZE = 257,
    LEAKED_BYTES = 65536
};

static const gpubuf_strategy_stack *upstream(void *self)
{
    return ((const gpubuf_services *)self)->strategy;
}

static gpubuf_status faulty_init(const gpubuf_services *services, void **self)
{
    (void)self;
    static void *volatile lost;
    if (has_fault("leak_heap")) {
        lost = malloc(LEAKED_BYTES);
    } else if (has_fault("leak_mapping")) {
        lost = mmap(NULL, LEAKED_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    } else if (has_fault("leak_file")) {
        (void)open("/dev/null", O_RDONLY | O_CLOEXEC);
    } else if (has_fault("no_device")) {
        return services->fail(GPUBUF_ERROR_NO_DEVICE, "the test has no GPU");
    } else if (has_fault("init")) {
        return services->fail(GPUBUF_ERROR_DRIVER, "the test refuses to start");
    }
    (void)lost;
    return has_fault("silent_init") ? GPUBUF_ERROR_DRIVER : GPUBUF_OK;
}

/* Faults that end the call. False if there is none. */
static bool misbehave(const gpubuf_services *services, size_t bytes, gpubuf_status *status)
{
    const bool is_huge = bytes > SIZE_MAX / 32;
    if (bytes == 0 && has_fault("crash")) {
        abort();
    }
    if (bytes == 0 && has_fault("exit")) {
        exit(EXIT_SUCCESS);
    }
    if (bytes == 0 && has_fault("hang")) {
        pause();
    }
    if ((bytes == 0 && has_fault("zero")) || (is_huge && has_fault("wrong_status"))) {
        *status = services->fail(GPUBUF_ERROR_INVALID, "not that size");
    } else if (is_huge && has_fault("no_cause")) {
        *status = GPUBUF_ERROR_OUT_OF_MEMORY;
    }
    return *status != GPUBUF_OK;
}

/* As if a cache had no lock: every thread but the first gets the same block. */
static bool gives_twice(void)
{
    return has_fault("overlap") || (has_fault("threads") && gettid() != getpid());
}

static _Alignas(GPUBUF_ALIGNMENT) char common_block[GPUBUF_ALIGNMENT];

static gpubuf_status faulty_alloc(void *self, const gpubuf_request *request, gpubuf_block *out,
                                  gpubuf_fence_set *pending)
{
    gpubuf_status status = GPUBUF_OK;
    if (misbehave(self, request->bytes, &status)) {
        return status;
    }
    if (gives_twice() && request->bytes <= sizeof common_block) {
        *out = (gpubuf_block){common_block, request->bytes, NULL, request->place,
                              GPUBUF_BLOCK_HOST | GPUBUF_BLOCK_DEVICE};
        return GPUBUF_OK;
    }
    gpubuf_request passed = *request;
    if (has_fault("overflow") && passed.bytes > SIZE_MAX - GPUBUF_ALIGNMENT) {
        passed.bytes += GPUBUF_ALIGNMENT;
    }
    if (has_fault("outputs")) {
        out->pointer = NULL;
    }
    status = GPUBUF_STRATEGY_CALL(upstream(self), alloc, &passed, out, pending);
    if (status == GPUBUF_OK && request->bytes == ODD_SIZE) {
        out->pointer = (char *)out->pointer + (has_fault("misaligned") ? SKEW : 0);
        out->access = has_fault("fields") ? 0 : out->access;
    }
    return status;
}

static void faulty_free(void *self, const gpubuf_block *block, uint32_t lane,
                        const gpubuf_fence *fences, size_t count)
{
    if (block->pointer != common_block && !has_fault("never_frees")) {
        GPUBUF_STRATEGY_CALL(upstream(self), free, block, lane, fences,
                             has_fault("fences") ? 0 : count);
    }
}

static gpubuf_status upload_first_rows(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                                       size_t count, uint32_t flags)
{
    gpubuf_status status = GPUBUF_OK;
    for (size_t i = 0; i < count && status == GPUBUF_OK; i++) {
        gpubuf_move row = moves[i];
        row.rows = 1;
        status = GPUBUF_STRATEGY_CALL(upstream(self), set_data, queue, &row, 1, flags);
    }
    return status;
}

static gpubuf_status fill_with_first_byte(void *self, gpubuf_queue queue, const gpubuf_move *moves,
                                          size_t count, const void *pattern, size_t pattern_bytes)
{
    (void)pattern_bytes;
    return GPUBUF_STRATEGY_CALL(upstream(self), fill, queue, moves, count, pattern, 1);
}

static gpubuf_status skip_wait(void *self, gpubuf_queue queue, gpubuf_event event)
{
    (void)self, (void)queue, (void)event;
    return GPUBUF_OK;
}

static gpubuf_status claim_a_device(void *self, gpubuf_strategy_info *info)
{
    (void)self;
    info->kind = GPUBUF_MEMORY_MIRRORED;
    info->device_count = has_fault("no_devices") ? 0 : 1;
    return GPUBUF_OK;
}

static const gpubuf_option options[] = {
    {"flag", GPUBUF_OPTION_BOOL, "no", .help = "A switch."},
    {"count", GPUBUF_OPTION_COUNT, "1", .help = "A number."},
    {"size", GPUBUF_OPTION_BYTES, "1K", .help = "A size."},
    {"mode", GPUBUF_OPTION_KEYWORD, "fast", .help = "A choice.", .keywords = "fast|careful"},
    {"note", GPUBUF_OPTION_TEXT, "none", .help = "Any text."},
    {"file", GPUBUF_OPTION_OUTPUT, "none", .help = "A file to write.", .keywords = "none"},
    {0},
};

static void break_head(gpubuf_plugin *head)
{
    static const gpubuf_option no_help[] = {{"key", GPUBUF_OPTION_BOOL, "no", .help = NULL}, {0}};
    static const gpubuf_option bad_default[] = {{"key", GPUBUF_OPTION_BOOL, "7", .help = "?"}, {0}};
    if (has_fault("abi")) {
        head->abi_major++;
    } else if (has_fault("no_size")) {
        head->size = 0;
    } else if (has_fault("older")) {
        head->size = offsetof(gpubuf_strategy, trim);
    } else if (has_fault("newer")) {
        head->size += 4 * sizeof(void *);
    } else if (has_fault("no_name")) {
        head->name = NULL;
    } else if (has_fault("no_upstream") || has_fault("no_device")) {
        head->upstream = NULL;
    } else if (has_fault("no_help")) {
        head->options = no_help;
    } else if (has_fault("bad_default")) {
        head->options = bad_default;
    }
}

const gpubuf_strategy *gpubuf_strategy_entry(void)
{
    static struct {
        gpubuf_strategy table;
        uintptr_t from_a_later_release[4];
    } made = {.from_a_later_release = {1, 1, 1, 1}};
    const bool lies = has_fault("no_copies") || has_fault("no_devices") || has_fault("older");
    made.table = (gpubuf_strategy){
        .plugin = {GPUBUF_ABI_MAJOR, sizeof made.table, .name = "faulty", .upstream = "host",
                   .help = "For tests.", .options = options, .init = faulty_init},
        .alloc = faulty_alloc,
        .free = has_fault("no_free") ? NULL : faulty_free,
        .describe = lies ? claim_a_device : NULL,
        .set_data = has_fault("strided") ? upload_first_rows : NULL,
        .fill = has_fault("fill") ? fill_with_first_byte : NULL,
        .stream_wait = has_fault("events") ? skip_wait : NULL,
    };
    break_head(&made.table.plugin);
    return has_fault("no_table") ? NULL : &made.table;
}
