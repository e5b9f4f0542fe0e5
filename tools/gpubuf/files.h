/* Care for the user's files. */
#ifndef TOOLS_GPUBUF_FILES_H
#define TOOLS_GPUBUF_FILES_H

#include <stdbool.h>

/* Whether both exist and are one file, by whatever links. */
bool is_same_file(const char *one, const char *other);

/*
 * Gives the file this text, or leaves it as it was and returns false with errno. A link is
 * followed, the permissions stay, and a pipe or a device is simply written to.
 */
bool replace_file(const char *path, const char *text);

#endif
