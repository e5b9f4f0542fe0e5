/* Makes the temporary folder, and points every setting that names an output file into it. */
#include "tools/gpubuf/scratch.h"

#include <dirent.h>
#include <gpubuf/inspect.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_SETTINGS = 32
};

struct redirection {
    const scratch_folder *folder;
    size_t count;
    const char *settings[MAX_SETTINGS + 1];
    char texts[MAX_SETTINGS][PATH_MAX + 256];
};

void scratch_make(scratch_folder *folder)
{
    const char *parent = getenv("TMPDIR");
    (void)snprintf(folder->path, sizeof folder->path, "%s/gpubuf-XXXXXX",
                   parent && *parent ? parent : "/tmp");
    folder->exists = mkdtemp(folder->path) != NULL;
}

static void redirect_output(void *user, const gpubuf_setting *setting)
{
    static size_t files_named; /* two runtimes may be open at once */
    struct redirection *redirection = user;
    if (setting->option->type != GPUBUF_OPTION_OUTPUT || setting->value->keyword >= 0 ||
        redirection->count == MAX_SETTINGS) {
        return;
    }
    char *text = redirection->texts[redirection->count];
    if (redirection->folder->exists) {
        (void)snprintf(text, sizeof redirection->texts[0], "%s.%s=%s/%zu", setting->section,
                       setting->option->key, redirection->folder->path, files_named++);
    } else {
        (void)snprintf(text, sizeof redirection->texts[0], "%s.%s=/dev/null", setting->section,
                       setting->option->key);
    }
    redirection->settings[redirection->count++] = text;
}

gpubuf_status scratch_open(const scratch_folder *folder, const cli_arguments *arguments,
                           const char *const *extra, gpubuf_runtime **out)
{
    struct redirection redirection = {.folder = folder};
    for (; extra && extra[redirection.count] && redirection.count < MAX_SETTINGS;
         redirection.count++) {
        redirection.settings[redirection.count] = extra[redirection.count];
    }
    const gpubuf_status status = cli_setting_each(arguments, extra, redirect_output, &redirection);
    return status == GPUBUF_OK ? cli_open(arguments, redirection.settings, out) : status;
}

void scratch_remove(const scratch_folder *folder)
{
    DIR *listing = folder->exists ? opendir(folder->path) : NULL;
    if (listing) {
        for (const struct dirent *file; (file = readdir(listing));) {
            (void)unlinkat(dirfd(listing), file->d_name, 0);
        }
        closedir(listing);
        (void)rmdir(folder->path);
    }
}
