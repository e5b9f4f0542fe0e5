#!/bin/sh
# Tests the Python module in the source tree against the libraries in the build tree.
set -eu
: "${abs_top_srcdir:?}" "${abs_top_builddir:?}"

# A sanitizer's runtime must be the first library of its process, and Python is built without one.
[ -z "$SANITIZER" ] || exit 77

export PYTHONPATH="$abs_top_srcdir/python"
export GPUBUF_LIBRARY_PATH="$abs_top_builddir/core/.libs:$abs_top_builddir/interop/.libs"
export PATH="$abs_top_builddir/tools/gpubuf:$PATH"
for python in "$PYTHON" /usr/bin/python3; do
    if "$python" -c 'import numpy; numpy.from_dlpack' 2>/dev/null; then
        exec "$python" -m unittest discover -s "$abs_top_srcdir/tests/interop"
    fi
done
echo "needs NumPy 1.23 or later"
exit 77
