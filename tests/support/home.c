/* Makes a scratch folder the home, writes files, and reads the settings back. */
#include "tests/support/home.h"

#include "tests/support/log.h"
#include "tests/support/process.h"
#include "tests/support/require.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 32768
};

static char home[] = "/tmp/gpubuf-test-XXXXXX";
static char settings_text[TEXT_BYTES];

void enter_home(void)
{
    REQUIRE(mkdtemp(home) && chdir(home) == 0, "no scratch folder");
    setenv("HOME", home, 1);
    setenv("GPUBUF_PLUGIN_PATH", text_of("/no/such/folder::%s", test_plugin("")), 1);
    setenv("GPUBUF_CONFIG", "/dev/null", 1);
    unsetenv("XDG_CONFIG_HOME");
    capture_log();
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

void leave_home(void)
{
    nftw(home, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

const char *write_bytes(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "we");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0, "%s", path);
    return path;
}

const char *write_text(const char *path, const char *text)
{
    return write_bytes(path, text, strlen(text));
}

static void keep_setting(void *user, const gpubuf_setting *setting)
{
    (void)user;
    const size_t used = strlen(settings_text);
    (void)snprintf(settings_text + used, sizeof settings_text - used, "%s.%s=%s (%s)\n",
                   setting->section, setting->option->key, setting->value->text,
                   setting->value->origin);
}

gpubuf_status describe_settings(const char *path, const char *const *overrides)
{
    settings_text[0] = '\0';
    return gpubuf_setting_each(path, overrides, keep_setting, NULL);
}

const char *described(void)
{
    return settings_text;
}

const char *value_of(const char *name, const char *path, const char *const *overrides)
{
    REQUIRE_OK(describe_settings(path, overrides));
    char *rest = settings_text;
    for (char *line = NULL; (line = strsep(&rest, "\n"));) {
        if (strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '=') {
            strrchr(line, '(')[-1] = '\0';
            return line + strlen(name) + 1;
        }
    }
    fail_at(__FILE__, __LINE__, "no setting is named %s", name);
}
