/* The lines of a matrix's file. zlib reads plain files too. */
#include "examples/cg/lines.h"

#include "examples/common/example.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In a tar archive, this comes before each member, whose bytes are padded to a multiple of it. */
typedef struct {
    char name[100];
    char mode_and_owner[24];
    char octal_size[12];
    char rest[376];
} tar_header;

static void check_for_read_error(const line_source *source)
{
    int error = Z_OK;
    const char *const path_and_cause = gzerror(source->file, &error);
    if (error != Z_OK) {
        die("cannot read %s", path_and_cause);
    }
}

/* NAME/NAME.mtx is the matrix. Others, such as NAME/NAME_b.mtx, only go with it. */
static bool is_the_matrix(const tar_header *member)
{
    char expected[2 * sizeof member->name + sizeof "/.mtx"];
    const int length = (int)strcspn(member->name, "/");
    snprintf(expected, sizeof expected, "%.*s/%.*s.mtx", length, member->name, length,
             member->name);
    return strcmp(member->name, expected) == 0;
}

static void skip_to_the_matrix(line_source *source)
{
    tar_header member;
    while (gzread(source->file, &member, sizeof member) == sizeof member && member.name[0]) {
        member.name[sizeof member.name - 1] = member.rest[0] = '\0';
        const size_t bytes = strtoull(member.octal_size, NULL, 8);
        if (is_the_matrix(&member)) {
            source->bytes_left = bytes;
            return;
        }
        const size_t padded = (bytes + sizeof member - 1) / sizeof member * sizeof member;
        if ((z_off_t)padded < 0 || gzseek(source->file, (z_off_t)padded, SEEK_CUR) < 0) {
            break;
        }
    }
    check_for_read_error(source);
    die("%s holds no NAME/NAME.mtx; download the Matrix Market form of the matrix", source->path);
}

line_source lines_open(const char *path)
{
    line_source source = {.path = path, .file = gzopen(path, "rb"), .bytes_left = SIZE_MAX};
    if (!source.file) {
        die("cannot read %s: %s", path, strerror(errno));
    }
    if (fnmatch("*.tar.gz", path, 0) == 0) {
        skip_to_the_matrix(&source);
    }
    return source;
}

char *lines_next(line_source *source, char *line, size_t room)
{
    if (source->bytes_left == 0) {
        return NULL;
    }
    const size_t most = source->bytes_left < room ? source->bytes_left + 1 : room;
    const z_off_t start = gztell(source->file);
    char *const read = gzgets(source->file, line, (int)most);
    check_for_read_error(source);
    source->bytes_left -= (size_t)(gztell(source->file) - start);
    return read;
}

bool lines_ended(const line_source *source)
{
    return source->bytes_left == 0 || gzeof(source->file);
}

void lines_close(line_source *source)
{
    /* The checksum comes last, after any other members. */
    char unused[BUFSIZ];
    while (gzread(source->file, unused, sizeof unused) > 0) {
    }
    check_for_read_error(source);
    gzclose(source->file);
}
