/* Reads an allocation log: finds its columns, and pairs each free with its allocation. */
#include "tools/gpubuf/trace/trace.h"

#include "tools/gpubuf/trace/cells.h"
#include "tools/gpubuf/trace/keys.h"
#include "tools/gpubuf/trace/rows.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum column {
    COLUMN_ACTION,
    COLUMN_POINTER,
    COLUMN_SIZE,
    COLUMN_STREAM, /* the one that may be left out */
    COLUMNS
} column;

static const char *const column_names[COLUMNS] = {"Action", "Pointer", "Size", "Stream"};

#define NO_COLUMN SIZE_MAX

typedef struct reader {
    rows *rows;
    char separator;
    size_t columns[COLUMNS];
    size_t header_cells;
    key_table live;    /* from a pointer to the event that allocated it */
    key_table streams; /* from a stream to its number */
    uint32_t *idle_slots;
    size_t idle_count;
    size_t capacity; /* of the events, and of `idle_slots` */
    uint64_t live_bytes;
    trace result;
} reader;

#define FAIL(self, ...) trace_fail((self)->rows->error, (self)->rows->number, __VA_ARGS__)

/* Notes where the columns are, and returns how many of those that are needed it found. */
static int find_columns(reader *self, const char **repeated)
{
    int found = 0;
    for (column which = 0; which < COLUMNS; which++) {
        self->columns[which] = NO_COLUMN;
        for (size_t i = 0; i < self->rows->cell_count; i++) {
            if (strcasecmp(self->rows->cells[i], column_names[which]) == 0) {
                *repeated = self->columns[which] == NO_COLUMN ? *repeated : column_names[which];
                self->columns[which] = i;
            }
        }
        found += which != COLUMN_STREAM && self->columns[which] != NO_COLUMN;
    }
    return found;
}

static bool read_header(reader *self)
{
    const char *missing = NULL;
    while (self->rows->number <= TRACE_MAX_TITLE_ROWS && rows_next(self->rows)) {
        for (const char *separator = ",;\t|"; *separator; separator++) {
            const char *repeated = NULL;
            rows_split(self->rows, *separator);
            const int found = find_columns(self, &repeated);
            if (found == COLUMN_STREAM) {
                self->separator = *separator;
                self->header_cells = self->rows->cell_count;
                return !repeated || FAIL(self, "two columns are named %s", repeated);
            }
            for (column which = 0; found == COLUMN_STREAM - 1 && which < COLUMN_STREAM; which++) {
                missing = self->columns[which] == NO_COLUMN ? column_names[which] : missing;
            }
        }
    }
    trace_error *const error = self->rows->error;
    if (error->text[0]) {
        return false;
    }
    if (missing) {
        return trace_fail(error, 0, "the header has no column named %s", missing);
    }
    return self->rows->number == 1
               ? trace_fail(error, 0, "the trace is empty")
               : trace_fail(error, 0,
                            "none of the first %d rows is a header like Action,Pointer,Size,Stream",
                            TRACE_MAX_TITLE_ROWS);
}

static const char *cell(const reader *self, column which)
{
    return rows_cell(self->rows, self->columns[which]);
}

static bool check_cell(const reader *self, column which, const char *problem)
{
    if (problem && !*cell(self, which)) {
        return FAIL(self, "the %s is missing", column_names[which]);
    }
    return !problem ||
           FAIL(self, "the %s '%.40s' %s", column_names[which], cell(self, which), problem);
}

static bool read_stream(reader *self, uint16_t *out)
{
    uint64_t handle = 0;
    const char *text = cell(self, COLUMN_STREAM);
    if (*text && !check_cell(self, COLUMN_STREAM, cell_handle(text, &handle))) {
        return false;
    }
    const key_entry *known = keys_find(&self->streams, handle);
    *out = (uint16_t)(known ? known->value : self->streams.count);
    if (*out == TRACE_MAX_STREAMS) {
        return FAIL(self, "a trace may have at most %d streams", TRACE_MAX_STREAMS);
    }
    return known || keys_add(&self->streams, handle, *out) || FAIL(self, "out of memory");
}

/* Makes room for the two events that one row can add. */
static bool make_room(reader *self)
{
    enum {
        FIRST_CAPACITY = 1024
    };
    trace *const result = &self->result;
    if (result->events && self->idle_slots && result->event_count + 2 <= self->capacity) {
        return true;
    }
    self->capacity = self->capacity ? 2 * self->capacity : FIRST_CAPACITY;
    trace_event *const events = realloc(result->events, self->capacity * sizeof *events);
    uint32_t *const slots = realloc(self->idle_slots, self->capacity * sizeof *slots);
    result->events = events ? events : result->events;
    self->idle_slots = slots ? slots : self->idle_slots;
    if (!events || !slots) {
        FAIL(self, "out of memory");
        return false;
    }
    return true;
}

static void add_event(reader *self, trace_event event)
{
    event.row = self->rows->number;
    self->result.events[self->result.event_count++] = event;
}

static void add_free(reader *self, key_entry *block, uint16_t stream)
{
    trace_event event = self->result.events[block->value];
    event.is_free = true;
    event.stream = stream;
    keys_remove(&self->live, block);
    self->live_bytes -= event.bytes;
    self->idle_slots[self->idle_count++] = event.slot;
    add_event(self, event);
}

static bool read_free(reader *self, uint64_t pointer)
{
    key_entry *const block = keys_find(&self->live, pointer);
    uint16_t stream = 0;
    if (!block) {
        self->result.unknown_frees += pointer != 0;
        return true;
    }
    if (!read_stream(self, &stream)) {
        return false;
    }
    add_free(self, block, stream);
    return true;
}

static bool read_allocation(reader *self, uint64_t pointer)
{
    trace *const result = &self->result;
    trace_event event = {0};
    const char decimal_mark = self->separator == ';' ? ',' : '.';
    if (!check_cell(self, COLUMN_SIZE,
                    cell_size(cell(self, COLUMN_SIZE), decimal_mark, &event.bytes))) {
        return false;
    }
    if (!pointer && !event.bytes) {
        return true; /* RMM's answer to a request for nothing */
    }
    if (!read_stream(self, &event.stream)) {
        return false;
    }
    key_entry *const stale = keys_find(&self->live, pointer);
    if (stale) {
        result->missing_frees++;
        add_free(self, stale, result->events[stale->value].stream);
    }
    if (event.bytes > TRACE_MAX_LIVE_BYTES - self->live_bytes) {
        return FAIL(self, "a trace may have at most 1 EiB live");
    }
    self->live_bytes += event.bytes;
    if (self->live_bytes > result->peak_live_bytes) {
        result->peak_live_bytes = self->live_bytes;
    }
    event.slot =
        self->idle_count ? self->idle_slots[--self->idle_count] : (uint32_t)result->slot_count++;
    add_event(self, event);
    return keys_add(&self->live, pointer, (uint32_t)result->event_count - 1) ||
           FAIL(self, "out of memory");
}

static bool is_blank_from(const rows *row, size_t first)
{
    while (first < row->cell_count && !*row->cells[first]) {
        first++;
    }
    return first >= row->cell_count;
}

/* A spreadsheet's errors, such as #REF!, are not comments. */
static bool is_comment(const char *first_cell)
{
    return first_cell[0] == '#' && (first_cell[1] == ' ' || !first_cell[1]);
}

static bool read_row(reader *self)
{
    const bool repeats_header =
        strcasecmp(cell(self, COLUMN_ACTION), column_names[COLUMN_ACTION]) == 0;
    if (repeats_header || is_blank_from(self->rows, 0) || is_comment(rows_cell(self->rows, 0))) {
        return true;
    }
    if (!is_blank_from(self->rows, self->header_cells)) {
        return FAIL(self, "there are more cells than the header's %zu", self->header_cells);
    }
    trace_action action = ACTION_FAILURE;
    if (!check_cell(self, COLUMN_ACTION, cell_action(cell(self, COLUMN_ACTION), &action))) {
        return false;
    }
    if (action == ACTION_FAILURE) {
        self->result.failed_allocations++;
        return true;
    }
    uint64_t pointer = 0;
    return check_cell(self, COLUMN_POINTER, cell_handle(cell(self, COLUMN_POINTER), &pointer)) &&
           (action == ACTION_FREE ? read_free(self, pointer) : read_allocation(self, pointer));
}

bool trace_read_descriptor(int descriptor, trace *out, trace_error *error)
{
    struct stat file;
    error->text[0] = '\0';
    if (fstat(descriptor, &file) == 0 && (uint64_t)file.st_size > TRACE_MAX_TEXT_BYTES) {
        close(descriptor);
        return trace_fail(error, 0, ROWS_TOO_MUCH_TEXT);
    }
    reader self = {.rows = rows_open(descriptor, error)};
    if (!self.rows) {
        return false;
    }
    for (bool going = read_header(&self); going;) {
        going = rows_next_split(self.rows, self.separator) && make_room(&self) && read_row(&self);
    }
    self.result.stream_count = self.streams.count;
    rows_close(self.rows);
    free(self.live.entries);
    free(self.streams.entries);
    free(self.idle_slots);
    if (error->text[0]) {
        trace_free(&self.result);
        return false;
    }
    *out = self.result;
    return true;
}

bool trace_read(const char *path, trace *out, trace_error *error)
{
    const int descriptor =
        strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    return descriptor >= 0 ? trace_read_descriptor(descriptor, out, error)
                           : trace_fail(error, 0, "%s", strerror(errno));
}

void trace_free(trace *self)
{
    free(self->events);
    *self = (trace){0};
}
