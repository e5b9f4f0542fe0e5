/* The trace reader, on files as programs and people write them. */
#include "common/compiler.h"
#include "tests/strategy/trace/from_memory.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <uchar.h>

#define HEADER "Action,Pointer,Size,Stream\n"

static trace read_bytes(const char *text, size_t size)
{
    trace read = {0};
    trace_error error;
    cr_assert(trace_from_memory(text, size, &read, &error), "%s in:\n%s", error.text, text);
    return read;
}

static void assert_refused(const char *text, size_t size, const char *cause)
{
    trace read;
    trace_error error;
    cr_assert_not(trace_from_memory(text, size, &read, &error), "%.200s", text);
    cr_assert(strstr(error.text, cause), "'%s' lacks '%s'", error.text, cause);
}

/* Each of the files below says: 1048576 bytes, 2048 on another stream, then free the first. */
static void assert_is_the_sample(const char *text, size_t size)
{
    trace read = read_bytes(text, size);
    cr_assert(read.event_count == 3 && read.stream_count == 2 && read.peak_live_bytes == 1050624,
              "%s", text);
    cr_assert(read.events[1].stream == 1 && read.events[2].is_free && read.events[2].bytes == MIB);
    trace_free(&read);
}

TEST(trace_reader, every_spelling_reads_the_same)
{
    static const char *const files[] = {
        "Thread,Action,Pointer,Size,Stream\n#REF!,allocate,1,1.048576E+06,0\n7,allocate,2,2."
        "04800e3,1\n7,free,1\n",
        HEADER "allocate,0x1,1048576,0\nallocate,0x2,2048,1\nfree,0x1,1048576,0\n",
        "\xEF\xBB\xBF"
        "Action,Pointer,Size,Stream\r\nallocate,0x1,1048576,0\r\nallocate,0x2,2048,1\r\nfree,0x1,,"
        "0",
        "Action,Pointer,Size,Stream\rallocate,1,1048576,\rallocate,2,2048,1\rfree,1\r",
        "sep=;\nA 5\" "
        "title;;;\n;;;\nSIZE;stream;Pointer;action;\n1.048.576;0;0xA;Allocate;\n;;;\n\n2.048;1;0xB;"
        "ALLOCATE;\n0;0;0xa;free;\n",
        "\"Note\",\"Action\",\"Pointer\",\"Size\",\"Stream\"\n\"a "
        "\"\"b\"\",\nc\",\"allocate\",\"0x1\",\"1,048,576\",\"0\"\n"
        ",allocate,0x2,\"2,048.00\",1.0\n# a comment\n,free,0x1,0,0\n",
        " Action \t Pointer\tSize\tStream\nallocate\t0x1\t1\xC2\xA0"
        "048\xC2\xA0"
        "576\t0\n allocate \t0x2\t2048,0\t1\n"
        "Action\tPointer\tSize\tStream\nfree\t0x1\t\t0\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_is_the_sample(files[i], strlen(files[i]));
    }
    for (size_t big_endian = 0; big_endian < 2; big_endian++) {
        char wide[512] = {0};
        wide[big_endian] = '\xFF';
        wide[1 - big_endian] = '\xFE';
        for (size_t i = 0; files[0][i]; i++) {
            wide[2 + 2 * i + big_endian] = files[0][i];
        }
        assert_is_the_sample(wide, 2 + 2 * strlen(files[0]));
    }
}

TEST(trace_reader, a_real_rmm_log_has_oddities)
{
    static const char log[] = "Thread,Time,Action,Pointer,Size,Stream\n"
                              "71,10:00:00.000001,free,0x7f0000000000,64,0x0\n"
                              "71,10:00:00.000002,allocate,0x7f0000000200,100,0x55d0c0de\n"
                              "71,10:00:00.000003,allocate failure,(nil),99999999999,0x0\n"
                              "71,10:00:00.000004,allocate,(nil),0,0x0\n"
                              "71,10:00:00.000005,free,(nil),0,0x0\n"
                              "72,10:00:00.000006,free,0x7f0000000200,100,0x0\n"
                              "72,10:00:00.000007,allocate,0x7f0000000200,300,0x0\n"
                              "72,10:00:00.000008,allocate,0x7f0000000200,200,0x0\n";
    trace read = read_bytes(log, sizeof log - 1);
    cr_assert(read.event_count == 5 && read.slot_count == 1 && read.peak_live_bytes == 300);
    cr_assert(read.unknown_frees == 1 && read.failed_allocations == 1 && read.missing_frees == 1);
    cr_assert(read.events[0].row == 3 && read.events[4].row == 9);
    trace_free(&read);
}

TEST(trace_reader, a_bad_file_is_refused_with_its_row_and_cause)
{
    static const char *const cases[][2] = {
        {"", "empty"},
        {"allocate,0x1,5,0\n", "header like"},
        {"Action,Pointer,Bytes\n", "no column named Size"},
        {"Action,Pointer,Size,size\n", "row 1: two columns are named Size"},
        {HEADER "\nmalloc,0x1,5,0\n", "row 3: the Action 'malloc'"},
        {HEADER "allocate,0x1\n", "row 2: the Size is missing"},
        {HEADER "allocate,0xZ,5,0\n", "the Pointer '0xZ'"},
        {HEADER "allocate,0x11111111111111111,5,0\n", "64 bits"},
        {HEADER "allocate,0x1,5,main\n", "the Stream 'main'"},
        {HEADER "allocate,0x1,-5,0\n", "whole number"},
        {HEADER "allocate,0x1,2.55E1,0\n", "whole number"},
        {HEADER "#REF!,0x1,5,0\n", "the Action '#REF!'"},
        {HEADER "allocate,0x1,2.5,0\n", "whole number"},
        {HEADER "allocate,0x1,\"1,02\",0\n", "whole number"},
        {HEADER "allocate,0x1,256.000,0\n", "plain digits"},
        {HEADER "allocate,0x1,1.3E+11,0\n", "exponent"},
        {HEADER "allocate,0x1,1,024,0\n", "more cells"},
        {HEADER "allocate,0x1,18446744073709551616,0\n", "64 bits"},
        {HEADER "allocate,0x1,18446744073709551615,0\n", "1 EiB"},
        {HEADER "allocate,\"0x1,5,0\nfree,0x1,5,0\n", "row 2: a quote is never closed"},
        {HEADER "\033[2J,0x1,5,0\n", "'?[2J'"},
        {"\x1F\x8B\x08", "gzip data is cut short"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], strlen(cases[i][0]), cases[i][1]);
    }
    assert_refused("PK\3\4\0\0", 6, "not text");
}

TEST(trace_reader, limits_are_named)
{
    static char text[2 * TRACE_MAX_ROW_BYTES];
    assert_refused(memset(text, 'x', sizeof text), sizeof text, "at most 65536 bytes");
    assert_refused(memset(text, '\n', sizeof text), sizeof text, "first 1000 rows");
    int length = sprintf(text, HEADER);
    for (int stream = 0; stream <= TRACE_MAX_STREAMS; stream++) {
        length += sprintf(text + length, "allocate,1,1,%d\n", stream);
    }
    assert_refused(text, (size_t)length, "row 4098: a trace may have at most 4096 streams");

    trace read;
    trace_error error;
    const int huge = memfd_create("huge", 0);
    cr_assert_eq(ftruncate(huge, TRACE_MAX_TEXT_BYTES + 1), 0);
    cr_assert(!trace_read_descriptor(huge, &read, &error) && strstr(error.text, "4 GiB"));
    cr_assert(!trace_read(in_source("."), &read, &error) && strstr(error.text, "directory"));
}

TEST(trace_reader, the_samples_have_their_known_figures)
{
    trace read;
    trace_error error;
    cr_assert(trace_read(in_source("examples/traces/resnet50-train.csv.gz"), &read, &error));
    cr_assert(read.event_count == 30663 && read.peak_live_bytes == 3294820528 &&
              read.stream_count == 2);
    cr_assert_eq(read.unknown_frees + read.missing_frees, 0);
    trace_free(&read);
}

TEST(trace_reader, a_stray_quote_spoils_only_its_own_cell)
{
    static const char file[] = "Note,Action,Pointer,Size,Stream\n"
                               "\"big\" one,allocate,1,1048576,0\n"
                               "a 5\" disk,allocate,2,2048,1\n"
                               "\"x\",free,1,0,0\n";
    assert_is_the_sample(file, sizeof file - 1);
}

/* Characters, and CR LF, fall across the pieces in which the file is read. */
TEST(trace_reader, a_long_utf16_file_reads_whole)
{
    static const char16_t header[] = u"\uFEFFAction,Pointer,Size,Note\r\n";
    static const char16_t row[] = u"allocate,1,1\u00A0000,\U0001F600\xD800!!\r\n";
    const size_t rows = 40000;
    char *const file = malloc(sizeof header + rows * sizeof row);
    char *end = mempcpy(file, header, sizeof header - sizeof *header);
    for (size_t i = 0; i < rows; i++) {
        end = mempcpy(end, row, sizeof row - sizeof *row);
    }
    trace read = read_bytes(file, (size_t)(end - file));
    cr_assert(read.missing_frees == rows - 1 && read.peak_live_bytes == 1000);
    cr_assert_eq(read.events[read.event_count - 1].row, rows + 1);
    trace_free(&read);
    free(file);
}

TEST(trace_reader, deallocate_is_free)
{
    static const char file[] = HEADER "allocate,1,1048576,0\nallocate,2,2048,1\nDeallocate,1,0,0\n";
    assert_is_the_sample(file, sizeof file - 1);
}

TEST(trace_reader, a_last_row_that_is_cut_anywhere_is_left_out)
{
    static const char *const files[] = {
        "Thread,Time,Action,Pointer,Size,Stream,Device\n7,10:00:00.1,allocate,0x10,500,0x1,0\n"
        "7,10:00:00.2,allocate,0x20,123456,0x1,0",
        HEADER "allocate,0x10,500,0\nfree,0x10,500,0",
        HEADER "allocate,0x10,500,0\n\"allocate\",\"0x20\",\"123,456\",\"0\"",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const size_t whole = strlen(files[i]);
        const size_t start = (size_t)(strrchr(files[i], '\n') + 1 - files[i]);
        for (size_t size = start + 2; size <= whole; size++) {
            trace read = read_bytes(files[i], size);
            cr_assert(size == whole ? read.event_count == 2 && read.cut_row == 0
                                    : read.event_count == 1 && read.cut_row == 3,
                      "%.*s", (int)size, files[i]);
            trace_free(&read);
        }
    }
}

TEST(trace_reader, a_last_row_as_short_as_others_is_whole)
{
    static const char *const files[] = {
        HEADER "allocate,1,5\nallocate,2,5",
        HEADER "allocate,1,5,\nallocate,2,5,",
        "Action,Pointer,Size\nallocate,1,5\nfree,1,",
        "Action,Pointer,Size,Note\nallocate,1,5,first\nallocate,2,5,",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        trace read = read_bytes(files[i], strlen(files[i]));
        cr_assert(read.event_count == 2 && read.cut_row == 0, "%s", files[i]);
        trace_free(&read);
    }
}

TEST(trace_reader, a_block_is_freed_on_the_device_that_allocated_it)
{
    static const char file[] =
        "Action,Pointer,Size,Device\n"
        "allocate,1,10,0\nallocate,1,20,3\nallocate,2,30,3\nallocate,3,40,cuda:1\n"
        "free,1,0,3\nfree,2,0,0\nfree,1,0,\n";
    static const uint8_t devices[] = {0, 3, 3, 0, 3, 3, 0};
    trace read = read_bytes(file, sizeof file - 1);
    cr_assert(read.event_count == COUNT_OF(devices) && read.missing_frees == 0);
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        cr_assert_eq(read.events[i].device, devices[i], "event %zu", i);
    }
    cr_assert(read.events[4].bytes == 20 && read.first_odd_device_row == 5);
    trace_free(&read);
}

TEST(trace_reader, a_foreign_file_is_named)
{
    static const char *const cases[][2] = {
        {"Event Type,Device ID,Address,Stream,Size (bytes)\nAlloc,0,0x7f00,0,80\n",
         "RMM's old header"},
        {"{\"segments\": [], \"device_traces\": [[]]}",
         "snapshot; make a trace of it with: python"},
        {"\n{\n  \"schemaVersion\": 1,\n  \"traceEvents\": [\n]}", "PyTorch profile"},
        {"{ \"kind\":\"replay\", \"uid\":7, \"event\": \"version\" }\n", "Umpire log"},
        {"{\"category\":\"operation\",\"name\":\"allocate\",\"numeric_args\":{\"size\":8}}\n",
         "Umpire log"},
        {"From umpire\nAction,Pointer,Bytes\n", "no column named Size"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], strlen(cases[i][0]), cases[i][1]);
    }
    static const char pickle[] = "\x80\x04\x95\x12\0\0\0\0\0\0\0}\x94\x8c\x08segments\x94]\x94s.";
    assert_refused(pickle, sizeof pickle - 1, "PyTorch memory snapshot");
    static char one_line[2 * TRACE_MAX_ROW_BYTES] = "{\"traceEvents\":[";
    memset(one_line + strlen(one_line), ' ', sizeof one_line - strlen(one_line));
    assert_refused(one_line, sizeof one_line, "PyTorch profile");
}
