#!/bin/sh
# Other projects build against an installed copy: the headers, the example plugins, and CMake's.
. "$(dirname "$0")/common.sh"

includedir=$(pkg-config --variable=includedir gpubuf-core)
for header in "$includedir"/gpubuf/*.h; do
    echo "#include <gpubuf/${header##*/}>" >header.c
    build_with gpubuf-core -std=c11 -Wall -Wextra -Wpedantic -Werror -fsyntax-only header.c
done
if [ -e "$includedir/gpubuf/gpubuf.hpp" ]; then
    echo "#include <gpubuf/gpubuf.hpp>" >header.cpp
    build_with gpubuf-core -std=c++17 -Wall -Wextra -Wpedantic -Werror -fsyntax-only header.cpp
fi
pass "each header compiles alone"

for library in dlpack hooks; do
    [ -e "$libdir/libgpubuf-$library.so" ] || continue
    build_with "gpubuf-$library" -Wl,--no-as-needed -o stack "$here/consumer/stack.c"
    prints "libgpubuf-$library.so.* => $libdir" ldd ./stack
    pass "pkg-config gpubuf-$library"
done

for plugin in strategy-hugepage flow-stalls; do
    # shellcheck disable=SC2046,SC2086
    quietly $CC -shared -fPIC -o $plugin.so "$here/../../examples/plugin/${plugin#*-}.c" \
        $(pkg-config --cflags gpubuf-core)
    quietly "$bindir/gpubuf" check ./$plugin.so
done
quietly env GPUBUF_PLUGIN_PATH="$work" "$bindir/gpubuf" check pool --set pool.upstream=hugepage
pass "the example plugins build with one command, and pass gpubuf check"

if ! command -v cmake >/dev/null; then
    echo "SKIP: find_package(gpubuf), since there is no cmake"
    exit 0
fi
quietly cmake -S "$here/consumer" -B project -DCMAKE_PREFIX_PATH="$libdir/..;$libdir/cmake" \
    -DVERSION="$(pkg-config --modversion gpubuf-core)" ${NVCC:+-DCMAKE_CUDA_COMPILER="$NVCC"}
quietly cmake --build project
prints '^C\+\+ is right$' project/interop
pass "a C++ program built by CMake"
if [ -n "$NVCC" ]; then
    prints '^saxpy is right' project/saxpy
    pass "a CUDA program built by CMake: $(tail -n 1 output)"
fi
