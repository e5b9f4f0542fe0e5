/* The `trace` strategy: what it writes, and where. */
#include "tests/support/support.h"
#include "tools/gpubuf/trace/trace.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/gpubuf-recording-XXXXXX";

static void remove_folder(void)
{
    glob_t files;
    if (glob("*.csv", 0, NULL, &files) == 0) {
        for (size_t i = 0; i < files.gl_pathc; i++) {
            unlink(files.gl_pathv[i]);
        }
        globfree(&files);
    }
    rmdir(folder);
}

static void enter_new_folder(void)
{
    cr_assert(mkdtemp(folder) && chdir(folder) == 0 && atexit(remove_folder) == 0);
}

static gpubuf_runtime *open_recorder(void)
{
    gpubuf_runtime *runtime = NULL;
    REQUIRE_OK(gpubuf_open(NULL,
                           SETTINGS("strategy=trace", "pool.upstream=host", "trace.file=run.csv",
                                    "device_limit=1G", "log_level=error"),
                           &runtime));
    return runtime;
}

static void allocate_and_free(gpubuf_runtime *runtime, size_t bytes)
{
    gpubuf_context *context = new_context(runtime, 0);
    void *block = NULL;
    REQUIRE_OK(gpubuf_malloc(context, bytes, &block));
    REQUIRE_OK(gpubuf_free(context, block));
    REQUIRE_OK(gpubuf_context_release(context));
}

/* The one file that matches, without its events. */
static trace figures_of(const char *pattern)
{
    glob_t files;
    trace read;
    trace_error error;
    cr_assert(glob(pattern, 0, NULL, &files) == 0 && files.gl_pathc == 1, "%s", pattern);
    cr_assert(trace_read(files.gl_pathv[0], &read, &error), "%s", error.text);
    globfree(&files);
    const trace figures = read;
    trace_free(&read);
    return figures;
}

TEST(recording, every_row_is_there_before_the_runtime_closes)
{
    enter_new_folder();
    gpubuf_runtime *runtime = open_recorder();
    gpubuf_context *context = new_context(runtime, 0);
    void *block = NULL;
    ASSERT_OK(gpubuf_malloc(context, 1000, &block));
    ASSERT_STATUS(gpubuf_malloc(context, 2 * GIB, &(void *){NULL}), GPUBUF_ERROR_OUT_OF_MEMORY);
    allocate_and_free(runtime, 24);
    const trace read = figures_of("run.csv");
    cr_assert(read.event_count == 3 && read.peak_live_bytes == 1024 && read.stream_count == 2);
    cr_assert_eq(read.failed_allocations, 1);
    ASSERT_OK(gpubuf_free(context, block));
    ASSERT_OK(gpubuf_context_release(context));
    ASSERT_OK(gpubuf_close(runtime));
}

TEST(recording, an_old_trace_lasts_until_the_first_allocation)
{
    enter_new_folder();
    for (size_t bytes = 200; bytes; bytes -= 100) {
        gpubuf_runtime *runtime = open_recorder();
        cr_assert_eq(figures_of("run.csv").peak_live_bytes, bytes == 200 ? 0 : 200);
        allocate_and_free(runtime, bytes);
        ASSERT_OK(gpubuf_close(runtime));
        cr_assert_eq(figures_of("run.csv").peak_live_bytes, bytes);
    }
}

TEST(recording, ranks_and_runtimes_have_files_of_their_own)
{
    enter_new_folder();
    setenv("OMPI_COMM_WORLD_RANK", "3", 1);
    gpubuf_runtime *first = open_recorder();
    gpubuf_runtime *second = open_recorder();
    allocate_and_free(first, 1);
    allocate_and_free(second, 2);
    ASSERT_OK(gpubuf_close(first));
    ASSERT_OK(gpubuf_close(second));
    cr_assert_eq(figures_of("run.rank3.csv").peak_live_bytes, 1);
    cr_assert_eq(figures_of("run.rank3.*.csv").peak_live_bytes, 2);
}

TEST(recording, a_forked_child_leaves_the_file_of_its_parent_alone)
{
    enter_new_folder();
    gpubuf_runtime *runtime = open_recorder();
    allocate_and_free(runtime, 1);
    ASSERT_OK(gpubuf_close(runtime));
    const pid_t child = fork();
    if (child == 0) {
        allocate_and_free(open_recorder(), 2);
        _exit(0);
    }
    int status = -1;
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    cr_assert_eq(figures_of("run.csv").peak_live_bytes, 1);
    cr_assert_eq(figures_of("run.*.csv").peak_live_bytes, 2);
}

TEST(recording, a_file_that_cannot_be_made_is_named)
{
    gpubuf_runtime *runtime = NULL;
    ASSERT_ERROR(
        gpubuf_open(NULL,
                    SETTINGS("strategy=trace", "pool.upstream=host", "trace.file=/no/such/run.csv"),
                    &runtime),
        GPUBUF_ERROR_SYSTEM, "/no/such/run.csv: No such file");
}
