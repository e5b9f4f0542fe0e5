/* INI files as people write them: what reads like the clean file, and what is refused and how. */
#include "common/compiler.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <uchar.h>

#define FAULTY "[gpubuf]\nstrategy = faulty\n[faulty]\n"

static void assert_like_clean(const char *path, const char *what)
{
    cr_assert_str_eq(value_of("gpubuf.strategy", path, NULL), "faulty", "%s", what);
    cr_assert_str_eq(value_of("faulty.size", path, NULL), "512MiB", "%s", what);
}

TEST_AT_HOME(files, habits_change_nothing)
{
    static const char *const files[] = {
        FAULTY "size = 512MiB\n",
        FAULTY "size = 512MiB",
        "\xEF\xBB\xBF" FAULTY "size = 512MiB\n",
        "[gpubuf]\r\nstrategy = faulty\r\n[faulty]\r\nsize = 512MiB\r\n",
        "[gpubuf]\rstrategy = faulty\r[faulty]\rsize = 512MiB\r",
        "  [gpubuf]\n  flow = async\n\tstrategy = faulty\n   [ faulty ]\n      size\t=\t512MiB  \n",
        "[GPUbuf]\nSTRATEGY = Faulty\n[FAULTY]\nSize = 512mib\n",
        "[gpubuf]\nstrategy = \"faulty\"\n[faulty]\nsize = '512 MiB' ; it's 'half'x\n",
        "[gpubuf]\nstrategy = \u201Cfaulty\u201D\n[faulty]\n\u00A0size\u00A0=\u00A0512MiB\u00A0\n",
        "[gpubuf] ; a\nstrategy = faulty # b/c\n[faulty]# c\nsize = 512MiB ; d = 1\n",
        "[gpubuf]\nstrategy=faulty#b/c\n[faulty]\nsize=512MiB;d\n",
        "[gpubuf]\nstrategy=faulty;b\n[faulty]\nsize=512MiB#d\n",
        "# a\n\n[faulty]\nsize: 512M\n[gpubuf]\n ; b\n[gpubuf]\nstrategy: faulty\n\n\n",
        FAULTY "size = 512\u00A0MiB\n",
        FAULTY "size = 0.5GiB\n[unified]\noversubscribe = yes\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_like_clean(write_text("a.ini", files[i]), files[i]);
    }
    cr_assert_str_empty(captured_log());
}

TEST_AT_HOME(files, utf16_is_read_in_both_byte_orders)
{
    char16_t units[] = u"\uFEFF" FAULTY "size = 512M\r\nnote = \u00E9\u20AC\U0001F600\r\n";
    for (int order = 0; order < 2; order++) {
        assert_like_clean(write_bytes("a.ini", units, sizeof units - 2), "UTF-16");
        cr_assert_str_eq(value_of("faulty.note", "a.ini", NULL), "\u00E9\u20AC\U0001F600");
        ASSERT_ERROR(describe_settings(write_bytes("a.ini", units, sizeof units - 3), NULL),
                     GPUBUF_ERROR_CONFIG, "broken UTF-16");
        ASSERT_ERROR(describe_settings(write_bytes("a.ini", units + 1, sizeof units - 4), NULL),
                     GPUBUF_ERROR_CONFIG, "without a byte order mark");
        for (size_t i = 0; i < COUNT_OF(units); i++) {
            units[i] = __builtin_bswap16(units[i]);
        }
    }
}

TEST_AT_HOME(files, a_long_comment_sets_nothing_and_keeps_the_line_numbers)
{
    static char text[20000];
    for (int width = 190; width < 10000; width += width < 210 ? 1 : 5000) {
        (void)snprintf(text, sizeof text, FAULTY ";%*s\nsize = 512M ;%*s\n", width, "count = 9",
                       width, "count = 9");
        ASSERT_OK(describe_settings(write_text("a.ini", text), NULL));
        ASSERT_HAS(described(), "faulty.count=1 (default)");
        ASSERT_HAS(described(), "faulty.size=512MiB (a.ini:5)");
    }
}

TEST_AT_HOME(files, text_stays_as_it_is)
{
    static const char *const cases[][2] = {{"\"x ; y # z\"", "x ; y # z"},
                                           {"' x '", " x "},
                                           {"/Run#2/a=b:c.csv # note", "/Run#2/a=b:c.csv"},
                                           {"it's", "it's"},
                                           {"'a \"b\"'", "a \"b\""},
                                           {"C:\\a\\b", "C:\\a\\b"}};
    char text[256];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        (void)snprintf(text, sizeof text, FAULTY "file = %s\n", cases[i][0]);
        cr_assert_str_eq(value_of("faulty.file", write_text("a.ini", text), NULL), cases[i][1]);
    }
}

TEST_AT_HOME(files, limits_hold_exactly)
{
    static char text[(1 << 20) + 2];
    (void)snprintf(text, sizeof text, FAULTY "file = /%04095d\n", 7);
    cr_assert_eq(strlen(value_of("faulty.file", write_text("a.ini", text), NULL)), 4096);
    (void)snprintf(text, sizeof text, FAULTY "file = /%04096d\n", 7);
    ASSERT_ERROR(describe_settings(write_text("a.ini", text), NULL), GPUBUF_ERROR_CONFIG,
                 "a.ini:4: the value of 'file' is over the limit of 4096");
    (void)snprintf(text, sizeof text, "[%049d]\n", 7);
    ASSERT_ERROR(describe_settings(write_text("a.ini", text), NULL), GPUBUF_ERROR_CONFIG,
                 "limit of 48");
    memset(text, '\n', sizeof text);
    ASSERT_OK(describe_settings(write_bytes("a.ini", text, 1 << 20), NULL));
    ASSERT_ERROR(describe_settings(write_bytes("a.ini", text, (1 << 20) + 1), NULL),
                 GPUBUF_ERROR_CONFIG, "1 MiB");
    ASSERT_ERROR(describe_settings("/dev/zero", NULL), GPUBUF_ERROR_CONFIG, "1 MiB");
    char *end = text;
    for (int i = 0; i <= 1024; i++) {
        end = stpcpy(end, "[host]\n");
    }
    ASSERT_ERROR(describe_settings(write_text("a.ini", text), NULL), GPUBUF_ERROR_CONFIG,
                 "a.ini:1025: over the limit of 1024");
}

TEST_AT_HOME(files, mistakes_get_a_line_and_a_cause)
{
    static const char *const cases[][2] = {
        {"[gpubuf]\n\nstratgy = host",
         "a.ini:3: unknown key 'stratgy' in [gpubuf]; did you mean 'strategy'?"},
        {"[gpubuf]\rdevice-limit = 1G",
         "a.ini:2: unknown key 'device-limit' in [gpubuf]; did you mean 'device_limit'?"},
        {"[gpubuf]\ncolour = red",
         "a.ini:2: unknown key 'colour' in [gpubuf]; its keys are strategy, flow"},
        {"\n[gpubfu]\nstrategy = host",
         "a.ini:2: unknown section [gpubfu]; did you mean 'gpubuf'?"},
        {"[pol]", "a.ini:1: unknown section [pol]; did you mean 'pool'?"},
        {"[unifed]\na = 1", "a.ini:1: unknown section [unifed]; did you mean 'unified'?"},
        {"[gpubuf]\nstrategy = pinend",
         "a.ini:2: no strategy is named 'pinend'; did you mean 'pinned'?"},
        {"[pool]\nupstream = hots", "a.ini:2: no strategy is named 'hots'; did you mean 'host'?"},
        {"[gpubuf]\nflow = asnyc", "a.ini:2: no flow is named 'asnyc'; did you mean 'async'?"},
        {"[gpubuf]\nfallback = hots",
         "a.ini:2: fallback: no strategy is named 'hots'; did you mean 'host'?"},
        {"[gpubuf]\nfallback = non", "did you mean 'none'?"},
        {"[gpubuf]\ndevice = localrank", "did you mean 'local_rank'?"},
        {"[gpubuf]\nstrategy = async", "a.ini:2: 'async' is a flow, not a strategy"},
        {"[gpubuf]\nflow=async\n[GPUBUF]\nFlow=async",
         "a.ini:4: duplicate key 'flow' in [gpubuf], first set at a.ini:2"},
        {"[gpubuf]\nflow = ; none", "a.ini:2: 'flow' has an empty value"},
        {"[gpubuf]\nflow = \"\"", "a.ini:2: 'flow' has an empty value"},
        {"[gpubuf]\nflow = \"async", "a.ini:2: the value does not end with its closing quote"},
        {"[gpubuf]\nflow async", "a.ini:2: expected 'key = value'"},
        {"[gpubuf]\n= async", "a.ini:2: the key has no name"},
        {"[gpubuf]\nflow = a\x1b[0m", "a.ini:2: the value of 'flow' has the control character"},
        {"flow = async", "a.ini:1: 'flow' is in no section"},
        {"[gpubuf\n", "a.ini:1: the section has no closing ]"},
        {"[gpubuf] flow = sync", "a.ini:1: only a comment may follow"},
        {"[gpubuf]\ndevice_limit = 1,5GiB", "a.ini:2: device_limit: '1,5GiB' has a comma"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gpubuf_runtime *runtime = NULL;
        cr_assert_neq(gpubuf_open(write_text("a.ini", cases[i][0]), NULL, &runtime), GPUBUF_OK,
                      "%s", cases[i][0]);
        ASSERT_HAS(gpubuf_last_error(), cases[i][1]);
        cr_assert_null(runtime);
    }
    cr_assert_str_empty(captured_log(), "a bad file must not fall back");
}

TEST_AT_HOME(files, what_is_no_file_is_refused)
{
    ASSERT_ERROR(describe_settings(".", NULL), GPUBUF_ERROR_CONFIG, "it is a directory");
    ASSERT_ERROR(describe_settings("absent.ini", NULL), GPUBUF_ERROR_CONFIG, "No such file");
    ASSERT_ERROR(describe_settings(write_bytes("a.ini", "\n\r\n\0", 4), NULL), GPUBUF_ERROR_CONFIG,
                 "a.ini:3: a NUL byte");
}

TEST_AT_HOME(files, a_plugin_that_is_not_installed_may_have_a_section)
{
    ASSERT_OK(describe_settings(write_text("a.ini", "[elsewhere]\nkey = 1\n"), NULL));
    ASSERT_HAS(captured_log(), "a.ini:1: [elsewhere] is ignored");
}

static const char *const *with_faulty(const char *setting)
{
    static const char *list[] = {"strategy=faulty", NULL, NULL};
    list[1] = setting;
    return list;
}

TEST_AT_HOME(values, have_one_canonical_spelling)
{
    static const char *const cases[][3] = {
        {"faulty.size", "512M", "512MiB"},
        {"faulty.size", "512 MiB", "512MiB"},
        {"faulty.size", "0.5GiB", "512MiB"},
        {"faulty.size", ".5g", "512MiB"},
        {"faulty.size", "536870912", "512MiB"},
        {"faulty.size", "1KB", "1000"},
        {"faulty.size", "1.5 MB", "1500000"},
        {"faulty.size", "1gb", "1000000000"},
        {"faulty.size", "0.1K", "102"},
        {"faulty.size", "2T", "2TiB"},
        {"faulty.size", "0 GiB", "0"},
        {"faulty.size", "010", "10"},
        {"faulty.size", "18446744073709551615 B", "18446744073709551615"},
        {"faulty.flag", "Yes", "true"},
        {"faulty.flag", "ON", "true"},
        {"faulty.flag", "1", "true"},
        {"faulty.flag", "off", "false"},
        {"faulty.flag", "0", "false"},
        {"faulty.count", "+007", "7"},
        {"faulty.mode", "Careful", "careful"},
        {"gpubuf.device", "LOCAL_RANK", "local_rank"},
        {"gpubuf.host_limit", "90 %", "90%"},
        {"gpubuf.host_limit", "12.50%", "12.5%"},
        {"gpubuf.host_limit", "100%", "100%"},
        {"gpubuf.host_limit", "0%", "0"},
        {"gpubuf.host_limit", "0", "0"},
        {"gpubuf.host_limit", "90 bytes", "90B"},
        {"gpubuf.host_limit", "4000", "4000"},
        {"gpubuf.host_limit", "None", "none"},
    };
    char setting[128];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        (void)snprintf(setting, sizeof setting, "%s=%s", cases[i][0], cases[i][1]);
        cr_assert_str_eq(value_of(cases[i][0], NULL, with_faulty(setting)), cases[i][2], "%s",
                         setting);
    }
}

TEST_AT_HOME(values, that_are_wrong_are_refused_with_the_cause)
{
    static const char *const cases[][2] = {
        {"faulty.size=18446744073709551616", "overflows"},
        {"faulty.size=17179869184G", "overflows"},
        {"faulty.count=99999999999999999999", "overflows"},
        {"faulty.size=-1", "negative"},
        {"device_limit=0.8", "did you mean 80%?"},
        {"device_limit=.125", "did you mean 12.5%?"},
        {"host_limit=1.0", "did you mean 100%?"},
        {"host_limit=90", "did you mean 90% or 90GiB?"},
        {"device_limit=1.5", "did you mean 1.5% or 1.5GiB?"},
        {"faulty.size=1.5", "add a unit"},
        {"faulty.size=1,024", "comma"},
        {"faulty.size=1 GiBs", "unknown unit"},
        {"faulty.size=1e9", "unknown unit"},
        {"faulty.size=50%", "is a percentage"},
        {"faulty.size=GiB", "not a size"},
        {"faulty.count=2K", "whole number"},
        {"faulty.count=1.5", "whole number"},
        {"faulty.flag=ture", "did you mean 'true'"},
        {"faulty.mode=slow", "fast|careful"},
        {"host_limit=100.1%", "more than 100%"},
        {"faulty.size=", "empty value"},
        {"faulty.size", "expected section.key=value"},
        {"nowhere.key=1", "unknown section"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_ERROR(describe_settings(NULL, with_faulty(cases[i][0])), GPUBUF_ERROR_CONFIG,
                     cases[i][1]);
        ASSERT_HAS(gpubuf_last_error(), cases[i][0]);
    }
}
