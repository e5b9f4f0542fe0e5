/* Reads the GPUBUF_STANDIN_* variables. A bad value aborts, or a test would run on defaults. */
#include "tests/standin/src/driver.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static uint64_t read_number(const char *variable, uint64_t fallback, uint64_t maximum)
{
    static const char *const units[] = {"", "KiB", "MiB", "GiB", "TiB"};
    const char *text = secure_getenv(variable);
    if (!text || !*text)
        return fallback;
    char *unit = NULL;
    errno = 0;
    const uint64_t value = strtoull(text, &unit, 10);
    if (isdigit((unsigned char)*text) && errno == 0)
        for (unsigned i = 0; i < sizeof units / sizeof *units; i++)
            if (strcmp(unit, units[i]) == 0 && value <= maximum >> (10 * i))
                return value << (10 * i);
    fatal(variable, "expected a whole number in range, with no unit or KiB, MiB, GiB or TiB");
}

standin_settings settings_from_environment(void)
{
    return (standin_settings){
        .seed = read_number("GPUBUF_STANDIN_SEED", 1, UINT64_MAX),
        .device_bytes = read_number("GPUBUF_STANDIN_MEMORY", (size_t)8 << 30, (size_t)1 << 40),
        .device_count = (int)read_number("GPUBUF_STANDIN_DEVICES", 1, STANDIN_MAX_DEVICES),
        .driver_version = (int)read_number("GPUBUF_STANDIN_VERSION", 13000, INT_MAX),
        .peer_access = read_number("GPUBUF_STANDIN_PEER", 1, 1) != 0,
        .vmm = read_number("GPUBUF_STANDIN_VMM", 1, 1) != 0,
    };
}

standin_hardware hardware_from_environment(void)
{
    const unsigned usual = STANDIN_RDMA | STANDIN_POSIX_HANDLE;
    const unsigned all = usual | STANDIN_FABRIC_HANDLE;
    const size_t most = (size_t)1 << 40;
    return (standin_hardware){
        .sharing = (unsigned)read_number("GPUBUF_STANDIN_SHARING", usual, all),
        .refused_sharing = (unsigned)read_number("GPUBUF_STANDIN_REFUSED_SHARING", 0, all),
        .wsl = read_number("GPUBUF_STANDIN_WSL", 0, 1) != 0,
        .context_bytes = read_number("GPUBUF_STANDIN_CONTEXT_MEMORY", 0, most),
        .stream_bytes = read_number("GPUBUF_STANDIN_STREAM_MEMORY", 0, most),
        .kernel_bytes = read_number("GPUBUF_STANDIN_KERNEL_MEMORY", 0, most),
        .left_over_errors = read_number("GPUBUF_STANDIN_LEFT_OVER_ERRORS", 0, 1) != 0,
        .queues = (unsigned)read_number("GPUBUF_STANDIN_QUEUES", 0, INT_MAX),
        .clock = read_number("GPUBUF_STANDIN_CLOCK", 0, 1) != 0,
        .copy_threads = (unsigned)read_number("GPUBUF_STANDIN_COPY_THREADS", 12, INT_MAX),
    };
}

bool settings_count_violations(void)
{
    return read_number("GPUBUF_STANDIN_COUNT_VIOLATIONS", 0, 1) != 0;
}
