#!/bin/sh
# Compiles each ```cpp and ```cuda block of the given Markdown files. The two that move particles
# are also run, on Thrust's CPU system: they must agree, and gpubuf's must be no longer.
# Usage, from the build folder: cxx.sh FILE...
set -eu

top=$(dirname "$0")/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
includes="-I$top/core/include -I$top/interop/hooks/include -I$top/interop/cxx/include"

# With #line, the compiler's messages point into the page.
awk -v work="$work" '
    /^```(cpp|cuda)$/ {
        out = work "/" ++blocks (/cuda/ ? ".cu" : ".cpp")
        printf "#line %d \"%s\"\n", FNR + 1, FILENAME >out
        next
    }
    /^```/ { out = "" }
    out    { print >out }' "$@"

plain=$(grep -l has_landed "$work"/*.cu | xargs grep -L 'gpubuf/')
ported=$(grep -l has_landed "$work"/*.cu | xargs grep -l 'gpubuf/')
if [ "$(wc -l <"$ported")" -gt "$(wc -l <"$plain")" ]; then
    echo "FAIL: the particle program is longer on gpubuf than without it"
    exit 1
fi
# Only a GPU would show that a real policy was taken for the CPU's.
cat >>"$ported" <<'END'
#ifdef __CUDACC__
static_assert(gpubuf::detail::takes_stream<decltype(thrust::device)>);
static_assert(gpubuf::detail::takes_stream<decltype(thrust::cuda::par_nosync)>);
#endif
static_assert(!gpubuf::detail::takes_stream<decltype(thrust::host)>);
END

# shellcheck disable=SC2086
for block in "$work"/*.cpp; do
    $CXX -std=c++17 -Wall -Wextra -Wpedantic -Wshadow -Werror -fsyntax-only $includes "$block"
done
# shellcheck disable=SC2086
grep -l 'gpubuf/' "$work"/*.cu |
    xargs -P 2 -I {} $NVCC -std=c++17 -Werror all-warnings $includes -c -o {}.o {}
echo "PASS: the C++ and CUDA in the docs compile"

for program in "$plain" "$ported"; do
    # shellcheck disable=SC2086
    $CXX -std=c++17 -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP -D__host__= -D__device__= \
        $includes $CPPFLAGS -xc++ "$program" -o "$work/run" -Lcore/.libs -lgpubuf-core
    GPUBUF_STRATEGY=host GPUBUF_FLOW=check LD_LIBRARY_PATH=core/.libs "$work/run" >"$program.out"
done
diff "$plain.out" "$ported.out"
echo "PASS: both particle programs print '$(cat "$ported.out")'"
