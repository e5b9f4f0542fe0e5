/* Each allocation fails in turn while a file, variables and overrides are read. */
#include "tests/support/failing_malloc.h"
#include "tests/support/support.h"

static gpubuf_status open_and_close(void)
{
    gpubuf_runtime *runtime = NULL;
    const gpubuf_status status = gpubuf_open("a.ini", SETTINGS("pool.vmm=false"), &runtime);
    return status == GPUBUF_OK ? gpubuf_close(runtime) : status;
}

TEST_AT_HOME(no_host_memory, settings_and_the_fallback_fail_cleanly)
{
    write_text("a.ini", text_of("[gpubuf]\nhost_limit = 1G\n[pool]\nupstream = %s\n",
                                test_plugin("strategy-faulty.so")));
    setenv("GPUBUF_DEVICE_LIMIT", "50%", 1);
    setenv("TEST_FAULT", "no_device", 1);
    ASSERT_OK(open_and_close());
    const size_t held = malloc_held().blocks;
    for (uint64_t nth = 1;; nth++) {
        malloc_fail_nth(nth);
        const gpubuf_status status = open_and_close();
        if (!malloc_failed_call()) {
            ASSERT_OK(status);
            cr_assert_gt(nth, 20);
            break;
        }
        ASSERT_STATUS(status, GPUBUF_ERROR_SYSTEM);
        cr_assert_eq(malloc_held().blocks, held);
    }
    malloc_fail_nth(0);
}
