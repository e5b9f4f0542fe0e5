/* The lines of a matrix's file, in any form in which the collections serve it. All die on failure.
 */
#ifndef EXAMPLES_CG_LINES_H
#define EXAMPLES_CG_LINES_H

#include <stdbool.h>
#include <stddef.h>
#include <zlib.h>

typedef struct {
    const char *path;
    gzFile file;
    size_t bytes_left; /* Of an archive's member; otherwise more than any file has. */
} line_source;

/* Opens a plain or gzipped file; or SuiteSparse's NAME.tar.gz, at the matrix in it. */
line_source lines_open(const char *path);

/* As fgets(). */
char *lines_next(line_source *source, char *line, size_t room);

/* Whether there is nothing after the line that was read last, given that it had no line end. */
bool lines_ended(const line_source *source);

void lines_close(line_source *source);

#endif
