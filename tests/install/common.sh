# shellcheck shell=sh disable=SC2034
# Sourced by each test of an installed copy, whose arguments are BINDIR LIBDIR DATADIR. Leaves it in
# an empty folder, where only that copy can be found. NVCC and STANDIN are empty without CUDA.
set -eu

bindir=$1 libdir=$2 datadir=$3
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

for name in $(env | sed -n 's/^\(GPUBUF_[A-Za-z0-9_]*\)=.*/\1/p') LD_LIBRARY_PATH MAKEFLAGS; do
    unset "$name"
done
export PKG_CONFIG_LIBDIR="$libdir/pkgconfig" PKG_CONFIG_PATH='' XDG_CONFIG_HOME="$work"
: "${CC:=cc}" "${NVCC=}" "${STANDIN=}"

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

pass() {
    echo "PASS: $*"
}

# quietly COMMAND...: shows its output only if it fails, which ends the test.
quietly() {
    "$@" >output 2>&1 || { cat output >&2 && fail "$*"; }
}

# prints PATTERN COMMAND...: it succeeds, and a line of its output matches.
prints() {
    pattern=$1
    shift
    quietly "$@"
    grep -Eq -- "$pattern" output || { cat output >&2 && fail "no '$pattern' from $*"; }
}

# build_with PACKAGE COMPILER_ARGUMENT...: builds as a user of pkg-config does.
build_with() {
    package=$1
    shift
    # shellcheck disable=SC2046,SC2086
    quietly $CC "$@" $(pkg-config --cflags --libs "$package") \
        -Wl,-rpath,"$(pkg-config --variable=libdir gpubuf-core)"
}
