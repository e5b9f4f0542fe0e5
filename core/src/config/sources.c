/* Finding the configuration file, and reading it and the overrides. */
#include "core/src/config/sources.h"

#include "core/src/base/checks.h"
#include "core/src/base/text.h"
#include "core/src/config/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

const char *environment(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static gpubuf_status fail_to_read(const char *path, int error)
{
    char buffer[128];
    return fail(GPUBUF_ERROR_CONFIG, "%s: cannot read the configuration: %s", path,
                error == EISDIR ? "it is a directory, not a file"
                                : strerror_r(error, buffer, sizeof buffer));
}

/* Reads one byte past the limit at most, so that an endless file is refused at once. */
static gpubuf_status read_open_file(struct config *config, int descriptor)
{
    const size_t capacity = (size_t)MAX_FILE_BYTES + 1;
    unsigned char *bytes = malloc(capacity);
    if (!bytes) {
        return fail_malloc("the configuration");
    }
    size_t size = 0;
    ssize_t got = 0;
    do {
        got = TEMP_FAILURE_RETRY(read(descriptor, bytes + size, capacity - size));
        size += got > 0 ? (size_t)got : 0;
    } while (got > 0 && size < capacity);
    const gpubuf_status status =
        got < 0 ? fail_to_read(config->file, errno) : reader_parse(config, bytes, size);
    free(bytes);
    return status;
}

static gpubuf_status read_file(struct config *config, const char *path)
{
    config->file = group_copy(&config->group, path);
    if (!config->file) {
        return GPUBUF_ERROR_SYSTEM;
    }
    /* A pipe that lies in the working directory must not hang the program. */
    const int flags = O_RDONLY | O_CLOEXEC | (config->restricted ? O_NONBLOCK : 0);
    const int descriptor = open(path, flags);
    if (descriptor < 0) {
        return fail_to_read(path, errno);
    }
    const gpubuf_status status = read_open_file(config, descriptor);
    close(descriptor);
    return status;
}

/* A dangling link counts, so that it is reported and not passed over. */
static bool exists(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0;
}

static gpubuf_status search_and_read(struct config *config)
{
    static const char local_file[] = "./gpubuf.ini";
    static const char system_file[] = GPUBUF_SYSCONFDIR "/gpubuf.ini";
    if (!getauxval(AT_SECURE) && exists(local_file)) {
        config->restricted = true;
        return read_file(config, local_file);
    }
    const char *config_home = environment("XDG_CONFIG_HOME");
    const bool has_config_home = config_home && *config_home == '/';
    const char *home = has_config_home ? config_home : environment("HOME");
    char user_file[PATH_MAX];
    if (home &&
        snprintf(user_file, sizeof user_file, "%s%s/gpubuf/gpubuf.ini", home,
                 has_config_home ? "" : "/.config") < (int)sizeof user_file &&
        exists(user_file)) {
        return read_file(config, user_file);
    }
    return exists(system_file) ? read_file(config, system_file) : GPUBUF_OK;
}

static gpubuf_status read_override(struct config *config, const char *override)
{
    char *name = group_copy(&config->group, override);
    const char *origin = group_print(&config->group, "override '%s'", override);
    if (!name || !origin) {
        return GPUBUF_ERROR_SYSTEM;
    }
    char *sign = strchr(name, '=');
    if (!sign) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: expected section.key=value", origin);
    }
    *sign = '\0';
    char *dot = strchr(name, '.');
    if (dot) {
        *dot = '\0';
    }
    const struct config_line line = {.section = dot ? trim(name) : CORE_SECTION,
                                     .key = trim(dot ? dot + 1 : name),
                                     .text = trim(sign + 1),
                                     .origin = origin};
    return config_add(config, &line);
}

gpubuf_status sources_read(struct config *config, const char *path, const char *const *overrides)
{
    if (path && !*path) {
        return fail(GPUBUF_ERROR_CONFIG, "the configuration's path is empty");
    }
    if (!path) {
        path = environment("GPUBUF_CONFIG");
    }
    gpubuf_status status = path ? read_file(config, path) : search_and_read(config);
    for (; status == GPUBUF_OK && overrides && *overrides; overrides++) {
        status = read_override(config, *overrides);
    }
    return status;
}
