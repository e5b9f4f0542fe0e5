/* What the file and the overrides say, before any plugin has given it a meaning. */
#include "config/entries.h"

#include "base/error.h"
#include "base/text.h"
#include "common/try.h"

#include <string.h>

gpubuf_status entry_check_text(const char *origin, const char *key, const char *text)
{
    if (!*text) {
        return fail(GPUBUF_ERROR_CONFIG,
                    "%s: '%s' has an empty value; give one, or remove it to get the default",
                    origin, key);
    }
    if (strlen(text) > MAX_VALUE_BYTES) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: the value of '%s' is over the limit of %d bytes",
                    origin, key, MAX_VALUE_BYTES);
    }
    for (; *text; text++) {
        if (is_control(*text) && *text != '\t') {
            return fail(GPUBUF_ERROR_CONFIG, "%s: the value of '%s' has the control character %#x",
                        origin, key, (unsigned)*text);
        }
    }
    return GPUBUF_OK;
}

static gpubuf_status check_duplicate(const struct entry *earlier, const struct entry *entry)
{
    if (entry->from_file && entry->key && earlier->key && strcmp(earlier->key, entry->key) == 0 &&
        strcmp(earlier->section, entry->section) == 0) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: duplicate key '%s' in [%s], first set at %s",
                    entry->origin, entry->key, entry->section, earlier->origin);
    }
    return GPUBUF_OK;
}

static const char *copy_name(struct arena *arena, const char *name)
{
    char *copy = arena_copy(arena, name);
    if (copy) {
        make_lower_case(copy);
    }
    return copy;
}

static struct entry *copy_entry(struct arena *arena, const struct entry *entry)
{
    struct entry *copy = arena_alloc(arena, sizeof *copy);
    if (!copy) {
        return NULL;
    }
    *copy = *entry;
    copy->origin = arena_copy(arena, entry->origin);
    copy->section = copy_name(arena, entry->section);
    if (entry->key) {
        copy->key = copy_name(arena, entry->key);
        copy->text = arena_copy(arena, entry->text);
    }
    return copy->origin && copy->section && (!entry->key || (copy->key && copy->text)) ? copy
                                                                                       : NULL;
}

gpubuf_status entries_add(struct entries *entries, const struct entry *entry)
{
    if (entries->count == MAX_ENTRIES) {
        return fail(GPUBUF_ERROR_CONFIG, "%s: over the limit of %d keys and sections",
                    entry->origin, MAX_ENTRIES);
    }
    if (entry->key) {
        TRY(entry_check_text(entry->origin, entry->key, entry->text));
    }
    struct entry *copy = copy_entry(&entries->arena, entry);
    if (!copy) {
        return GPUBUF_ERROR_SYSTEM;
    }
    struct entry **link = &entries->first;
    for (; *link; link = &(*link)->next) {
        TRY(check_duplicate(*link, copy));
    }
    *link = copy;
    entries->count++;
    return GPUBUF_OK;
}
