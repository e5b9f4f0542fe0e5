/* Loading and stacking plugins, and falling back. */
#include "common/compiler.h"
#include "tests/support/support.h"

static gpubuf_status open_and_close(const char *const *settings)
{
    gpubuf_runtime *runtime = NULL;
    const gpubuf_status status = gpubuf_open(NULL, settings, &runtime);
    return status == GPUBUF_OK ? gpubuf_close(runtime) : status;
}

TEST_AT_HOME(loader, a_broken_table_gets_its_cause)
{
    static const char *const cases[][2] = {
        {"abi", "built for ABI major 2"},
        {"no_table", "returned no table"},
        {"no_size", "`size` is 0"},
        {"no_name", "`name`"},
        {"no_free", "`free` is missing"},
        {"no_upstream", "`describe` is missing"},
        {"no_copies", "`set_data` is missing"},
        {"no_devices", "`device_count`"},
        {"no_help", "option 'key' lacks"},
        {"bad_default", "default: key: '7' is not true or false"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("TEST_FAULT", cases[i][0], 1);
        ASSERT_ERROR(open_and_close(SETTINGS("strategy=faulty")), GPUBUF_ERROR_PLUGIN, cases[i][1]);
        ASSERT_HAS(gpubuf_last_error(), "faulty");
    }
    setenv("TEST_FAULT", "no_upstream", 1);
    ASSERT_ERROR(open_and_close(SETTINGS("strategy=host", "flow=faulty-flow")), GPUBUF_ERROR_PLUGIN,
                 "`attach_context` is missing");
}

TEST_AT_HOME(loader, what_is_no_plugin_is_refused)
{
    const char *const cases[][2] = {
        {text_of("strategy=%s", in_build("core/.libs/libgpubuf-core.so")),
         "is not a gpubuf plugin"},
        {text_of("strategy=%s", test_plugin("flow-faulty-flow.so")),
         "it is a flow, not a strategy"},
        {"strategy=./notes.txt", "cannot load the plugin"},
        {"strategy=./absent.so", "no such file"},
        {"strategy=./", "is a directory"},
        {"strategy=mine.so", "a path needs a slash"},
        {"strategy=unheard-of", "strategy-unheard-of.so is not in"},
    };
    write_text("notes.txt", "no library");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_ERROR(open_and_close(SETTINGS(cases[i][0])), GPUBUF_ERROR_PLUGIN, cases[i][1]);
    }
}

TEST_AT_HOME(loader, a_failing_init_is_reported_and_does_not_fall_back)
{
    setenv("TEST_FAULT", "init", 1);
    ASSERT_ERROR(open_and_close(SETTINGS("strategy=faulty")), GPUBUF_ERROR_DRIVER,
                 "strategy 'faulty' (override 'strategy=faulty'): the test refuses to start");
    setenv("TEST_FAULT", "silent_init", 1);
    ASSERT_ERROR(open_and_close(SETTINGS("strategy=faulty")), GPUBUF_ERROR_DRIVER, "gave no cause");
    cr_assert_str_empty(captured_log());
}

TEST_AT_HOME(loader, a_cycle_is_spelt_out)
{
    write_text("a.ini", "[pool]\nupstream = faulty\n[faulty]\nupstream = pool\n");
    ASSERT_ERROR(describe_settings("a.ini", NULL), GPUBUF_ERROR_CONFIG,
                 "a.ini:4: the upstreams form a cycle: pool -> faulty -> pool");
}

TEST_AT_HOME(loader, tables_of_older_and_newer_releases_load)
{
    /* The older one has a lying `describe` past its end, which must not be seen. */
    setenv("TEST_FAULT", "older", 1);
    ASSERT_OK(open_and_close(SETTINGS("strategy=faulty")));
    setenv("TEST_FAULT", "newer", 1);
    ASSERT_OK(open_and_close(SETTINGS("strategy=faulty")));
}

static bool has_virtual_memory(const char *strategy)
{
    gpubuf_runtime *runtime = NULL;
    const gpubuf_runtime_info *info = NULL;
    REQUIRE_OK(gpubuf_open(NULL, SETTINGS(strategy), &runtime));
    REQUIRE_OK(gpubuf_describe(runtime, &info));
    const gpubuf_strategy *ops = &info->services->strategy->ops;
    const bool has = ops->reserve || ops->unreserve || ops->map || ops->unmap;
    REQUIRE_OK(gpubuf_close(runtime));
    return has;
}

TEST_AT_HOME(loader, defining_alloc_ends_the_inheritance_of_virtual_memory)
{
    cr_assert(has_virtual_memory("strategy=host"));
    cr_assert_not(has_virtual_memory("strategy=faulty"));
}

static void append_name(void *user, const gpubuf_plugin_info *info)
{
    stpcpy(stpcpy(strchr(user, '\0'), info->name), info->problem ? "! " : " ");
}

TEST_AT_HOME(loader, plugins_are_listed_in_order_with_their_problems)
{
    char names[1024] = "";
    setenv("GPUBUF_PLUGIN_PATH", ".:.", 1);
    write_text("strategy-a.so", "no library");
    ASSERT_OK(gpubuf_plugin_each(append_name, names));
    cr_assert_eq(strstr(names, "a! host opencl pinned pool "), names, "%s", names);
    ASSERT_HAS(names, " async ");
}

TEST_AT_HOME(fallback, replaces_the_bottom_and_warns_once)
{
    setenv("TEST_FAULT", "no_device", 1);
    gpubuf_runtime *runtime = NULL;
    const gpubuf_runtime_info *info = NULL;
    char names[128] = "";
    ASSERT_OK(gpubuf_open(NULL, SETTINGS("pool.upstream=faulty", "device=3"), &runtime));
    ASSERT_OK(gpubuf_layer_each(runtime, append_name, names));
    ASSERT_OK(gpubuf_describe(runtime, &info));
    cr_assert_str_eq(names, "pool host async ");
    cr_assert_not(gpubuf_has_device(runtime));
    cr_assert_eq(info->default_device, 0);
    ASSERT_HAS(info->fallback_reason, "the test has no GPU");
    ASSERT_HAS(captured_log(), "2 falling back to 'host'");
    cr_assert_str_eq(strchr(captured_log(), '\n'), "\n");
    close_without_leaks(runtime);
}

TEST_AT_HOME(fallback, can_be_refused_or_fail_itself)
{
    setenv("TEST_FAULT", "no_device", 1);
    ASSERT_ERROR(open_and_close(SETTINGS("strategy=faulty", "fallback=none")),
                 GPUBUF_ERROR_NO_DEVICE, "the test has no GPU");
    ASSERT_ERROR(open_and_close(SETTINGS("strategy=faulty", "fallback=faulty")),
                 GPUBUF_ERROR_NO_DEVICE, "the test has no GPU");
    cr_assert_str_empty(captured_log());
}

TEST_AT_HOME(fallback, is_silent_below_its_log_level)
{
    setenv("TEST_FAULT", "no_device", 1);
    ASSERT_OK(open_and_close(SETTINGS("strategy=faulty", "log_level=error")));
    cr_assert_str_empty(captured_log());
}

TEST_AT_HOME(examples, do_what_the_guide_says)
{
    setenv("GPUBUF_PLUGIN_PATH", in_build("examples/plugin/.libs"), 1);
    gpubuf_runtime *runtime = NULL;
    gpubuf_buffer *buffer = NULL;
    void *address = NULL;
    ASSERT_OK(gpubuf_open(
        NULL, SETTINGS("strategy=hugepage", "flow=stalls", "stalls.microseconds=0"), &runtime));
    ASSERT_OK(gpubuf_buffer_create(runtime, 3 * MIB, 1, &buffer));
    ASSERT_OK(gpubuf_buffer_set_label(buffer, "grid"));
    ASSERT_OK(gpubuf_buffer_host_pointer(buffer, GPUBUF_WRITE, &address));
    cr_assert_eq((uintptr_t)address % (2 * MIB), 0);
    cr_assert_eq(counter(runtime, "stalls"), 1);
    ASSERT_HAS(captured_log(), "an action on buffer 'grid' waited");
    ASSERT_OK(gpubuf_buffer_release(buffer));
    close_without_leaks(runtime);
}
