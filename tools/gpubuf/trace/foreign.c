/* Knows other tools' files by words near their start. Only a file with no header is looked at. */
#include "tools/gpubuf/trace/foreign.h"

#include "common/compiler.h"

#include <stdbool.h>
#include <string.h>

#define RECORD_IT                                                                                  \
    "; a trace is CSV with the columns Action,Pointer,Size, such as GPUBUF_STRATEGY=trace records"
#define CONVERT_IT "; make a trace of it with: python -m gpubuf convert FILE trace.csv"

#define UMPIRE_LOG "an Umpire log" RECORD_IT
#define PYTORCH_SNAPSHOT "a PyTorch memory snapshot" CONVERT_IT
#define PYTORCH_PROFILE "a PyTorch profile, or another trace in Chrome's JSON format" CONVERT_IT

/* The first that is found decides. */
static const struct {
    const char *mark;
    const char *kind;
} marks[] = {
    {"Event Type", "a log with RMM's old header (Event Type,...)" RECORD_IT},
    {"gpubuf (host times)", "a file of gpubuf's timeline flow" RECORD_IT},
    {"\"device_traces\"", PYTORCH_SNAPSHOT},
    {"\"segment_type\"", PYTORCH_SNAPSHOT},
    {"\"segments\"", PYTORCH_SNAPSHOT},
    {"\"traceEvents\"", PYTORCH_PROFILE},
    {"\"deviceProperties\"", PYTORCH_PROFILE},
    {"\"ph\":", PYTORCH_PROFILE},
    {"\"allocator_ref\"", UMPIRE_LOG},
    {"\"numeric_args\"", UMPIRE_LOG},
    {"\"kind\":\"replay\"", UMPIRE_LOG},
    {"\"kind\": \"replay\"", UMPIRE_LOG},
    {"umpire", UMPIRE_LOG},
};

/* From version 2 on, a pickle starts with its version. */
static bool is_pickle(const char *start, size_t size)
{
    return size >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

const char *foreign_kind(const char *start, size_t size)
{
    if (is_pickle(start, size)) {
        return "a Python pickle, such as " PYTORCH_SNAPSHOT;
    }
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (memmem(start, size, marks[i].mark, strlen(marks[i].mark))) {
            return marks[i].kind;
        }
    }
    return NULL;
}
