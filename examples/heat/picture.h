/* Plates from and to image files. */
#ifndef EXAMPLES_HEAT_PICTURE_H
#define EXAMPLES_HEAT_PICTURE_H

#include "examples/heat/plate.h"

/* Reads a PGM image, binary or plain: black is COLD and white is HOT. Dies if it is not one. */
plate read_pgm(const char *path);

/* Writes plates of one size side by side, in the colours of glowing metal. */
void write_png(const char *path, const plate *plates, size_t count);

#endif
