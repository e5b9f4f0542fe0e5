/* libFuzzer target: the INI reader, and every type of value. */
#include "core/src/config/reader.h"
#include "core/src/config/section.h"
#include "core/src/config/value.h"
#include "tests/fuzz/target.h"

#include <gpubuf/runtime.h>
#include <stdlib.h>
#include <string.h>

const char fuzz_corpus[] = TOP_SRCDIR "/tests/fuzz/ini";

static const gpubuf_option options[] = {
    {"flag", GPUBUF_OPTION_BOOL, "no", .help = ""},
    {"count", GPUBUF_OPTION_COUNT, "1", .keywords = "auto"},
    {"size", GPUBUF_OPTION_BYTES, "1K", .help = ""},
    {"limit", GPUBUF_OPTION_LIMIT, "none", .keywords = "none"},
    {"mode", GPUBUF_OPTION_KEYWORD, "fast", .keywords = "fast|careful"},
    {"note", GPUBUF_OPTION_TEXT, "text", .help = ""},
    {"upstream", GPUBUF_OPTION_PLUGIN, "host", .help = ""},
    {"file", GPUBUF_OPTION_OUTPUT, "none", .keywords = "none"},
    {0},
};

/* The canonical spelling must mean the same, and be its own canonical spelling. */
static void check_canonical(struct alloc_group *group, const struct setting *setting)
{
    const gpubuf_value *first = &setting->value;
    gpubuf_value again;
    if (!*first->text || value_parse(group, &setting->option, first->text, &again) != GPUBUF_OK ||
        strcmp(again.text, first->text) != 0 || again.number != first->number ||
        again.fraction != first->fraction || again.keyword != first->keyword) {
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config config = {.file = "dir/a.ini", .restricted = size % 2};
    struct section section = {0};
    gpubuf_status status = reader_parse(&config, data, size);
    if (status == GPUBUF_OK) {
        status = section_resolve(&config, "fuzz", NULL, options, &section);
    }
    /* Every refusal names the file. */
    if (status != GPUBUF_OK &&
        (status != GPUBUF_ERROR_CONFIG || !starts_with(gpubuf_last_error(), "dir/a.ini:"))) {
        abort();
    }
    for (size_t i = 0; i < section.count; i++) {
        check_canonical(&config.group, &section.settings[i]);
    }
    if (config.restricted && section.count &&
        (strchr(section_value(&section, "upstream")->text, '/') ||
         section_value(&section, "file")->keyword < 0)) {
        abort();
    }
    group_free(&config.group);
    return 0;
}
