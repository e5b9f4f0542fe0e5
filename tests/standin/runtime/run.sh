#!/bin/sh
# Runs a command, such as a PyTorch or CuPy program, on the stand-in driver and runtime, with the
# Python module and the libraries of this tree. First `make frameworks` in the build folder.
# Usage: run.sh BUILD_FOLDER COMMAND [ARGUMENT...]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "${1:?usage: run.sh BUILD_FOLDER COMMAND [ARGUMENT...]}" && pwd)
shift
driver=$build/tests/standin/lib
runtime=$build/tests/standin/runtime/.libs
if [ ! -e "$runtime/libstandin-runtime.so" ]; then
    echo "There is no stand-in runtime yet: run 'make frameworks' in $build" >&2
    exit 2
fi

export LD_LIBRARY_PATH="$driver:$runtime${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export LD_PRELOAD="libstandin-runtime.so${LD_PRELOAD:+:$LD_PRELOAD}"
export PYTHONPATH="$here:$here/../../../python${PYTHONPATH:+:$PYTHONPATH}"
export GPUBUF_LIBRARY_PATH="$build/core/.libs:$build/interop/.libs"
export TORCH_CUDNN_V8_API_DISABLED=1 TRITON_LIBCUDA_PATH="$driver"
# Whatever runs this way shares one compiled allocator, and leaves the user's own cache alone.
export TORCH_EXTENSIONS_DIR="${TORCH_EXTENSIONS_DIR:-$build/tests/frameworks/output/extensions}"
exec "$@"
