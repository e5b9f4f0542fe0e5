/* Which file is read, what wins over what, and what a file in the working directory may not do. */
#include "tests/support/support.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

TEST_AT_HOME(sources, later_ones_win)
{
    ASSERT_OK(describe_settings(NULL, NULL));
    ASSERT_HAS(described(), "gpubuf.strategy=pool (default)");
    ASSERT_HAS(described(), "gpubuf.device_limit=none (default)");
    ASSERT_HAS(described(), "pool.upstream=pinned (default)");

    write_text("a.ini", "[gpubuf]\ndevice = 1\n[pool]\nupstream = unified\n");
    ASSERT_OK(describe_settings("a.ini", NULL));
    ASSERT_HAS(described(), "gpubuf.device=1 (a.ini:2)");

    setenv("GPUBUF_DEVICE", "2", 1);
    setenv("GPUBUF_POOL_UPSTREAM", "host", 1);
    setenv("GPUBUF_FLOW", "", 1);
    ASSERT_OK(describe_settings("a.ini", NULL));
    ASSERT_HAS(described(), "gpubuf.device=2 ($GPUBUF_DEVICE)");
    ASSERT_HAS(described(), "pool.upstream=host ($GPUBUF_POOL_UPSTREAM)");

    cr_assert_str_eq(value_of("gpubuf.device", "a.ini", SETTINGS("device=4", "Gpubuf.Device = 3")),
                     "3");
    cr_assert_str_empty(captured_log());
}

TEST_AT_HOME(sources, a_bad_value_is_refused_even_where_it_would_lose)
{
    write_text("a.ini", "[gpubuf]\ndevice = first\n");
    ASSERT_ERROR(describe_settings("a.ini", SETTINGS("device=0")), GPUBUF_ERROR_CONFIG, "a.ini:2");
    setenv("GPUBUF_HOST_LIMIT", "lots", 1);
    ASSERT_ERROR(describe_settings(NULL, NULL), GPUBUF_ERROR_CONFIG, "$GPUBUF_HOST_LIMIT");
}

TEST_AT_HOME(sources, a_misspelt_variable_gets_a_warning)
{
    setenv("GPUBUF_STRATGY", "host", 1);
    setenv("GPUBUF_SOMETHING_ELSE", "1", 1);
    ASSERT_OK(describe_settings(NULL, NULL));
    cr_assert_str_eq(captured_log(),
                     "2 $GPUBUF_STRATGY is ignored; did you mean 'GPUBUF_STRATEGY'?\n");
}

static void assert_found(const char *file, const char *text, const char *device)
{
    write_text(file, text);
    cr_assert_str_eq(value_of("gpubuf.device", NULL, NULL), device, "%s", file);
}

TEST_AT_HOME(sources, the_search_has_its_order)
{
    char folder[PATH_MAX];
    unsetenv("GPUBUF_CONFIG");
    cr_assert(!mkdir(".config", S_IRWXU) && !mkdir(".config/gpubuf", S_IRWXU) &&
              !mkdir("gpubuf", S_IRWXU) && getcwd(folder, sizeof folder));
    assert_found(".config/gpubuf/gpubuf.ini", "[gpubuf]\ndevice = 1", "1");
    setenv("XDG_CONFIG_HOME", folder, 1);
    assert_found("gpubuf/gpubuf.ini", "[gpubuf]\ndevice = 2", "2");
    assert_found("gpubuf.ini", "[gpubuf]\ndevice = 3", "3");
    setenv("GPUBUF_CONFIG", "named.ini", 1);
    ASSERT_ERROR(describe_settings(NULL, NULL), GPUBUF_ERROR_CONFIG, "named.ini");
    assert_found("named.ini", "[gpubuf]\ndevice = 4", "4");
    cr_assert_str_eq(value_of("gpubuf.device", write_text("given.ini", ""), NULL), "0");
}

TEST_AT_HOME(sources, the_working_directory_may_tune_but_not_name_code_or_files)
{
    const char *const refused[] = {
        text_of("[gpubuf]\nstrategy = %s", test_plugin("strategy-faulty.so")),
        text_of("[gpubuf]\nfallback = %s", test_plugin("strategy-faulty.so")),
        text_of("[gpubuf]\nflow = '%s'", test_plugin("flow-faulty-flow.so")),
        text_of("[pool]\nupstream = %s", test_plugin("strategy-faulty.so")),
        "[gpubuf]\nstrategy = faulty\n[faulty]\nfile = out.csv",
    };
    unsetenv("GPUBUF_CONFIG");
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
        write_text("gpubuf.ini", refused[i]);
        ASSERT_ERROR(describe_settings(NULL, NULL), GPUBUF_ERROR_CONFIG, "may not name");
        ASSERT_OK(describe_settings("./gpubuf.ini", NULL));
    }
    write_text("gpubuf.ini", "[gpubuf]\nstrategy = faulty\n[faulty]\nfile = none\nsize = 2K");
    cr_assert_str_eq(value_of("faulty.size", NULL, SETTINGS("faulty.file=out.csv")), "2KiB");
}

TEST_AT_HOME(sources, a_file_names_code_from_its_own_folder)
{
    cr_assert(!mkdir("sub", S_IRWXU) && !symlink(test_plugin("strategy-faulty.so"), "sub/my.so"));
    write_text("sub/a.ini", "[gpubuf]\nstrategy = ./my.so\n");
    cr_assert_str_eq(value_of("faulty.size", "sub/a.ini", NULL), "1KiB");
}
