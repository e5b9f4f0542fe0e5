#!/bin/sh
# Installs the Python module in each way that pip can, and tests each copy. It needs the network.
# Usage: pip.sh BUILD_FOLDER    the build is what `pip install ./python` is tried beside
#
# Only the sdist is compiled, which shows that it is whole. A checkout and a git URL are compiled
# from the same list of files, so it is enough to see that each gets as far as configure.
set -eu

top=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
set -- "" "" ""
. "$(dirname "$0")/common.sh"
unset PKG_CONFIG_LIBDIR PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

# fails_with PATTERN COMMAND...
fails_with() {
    pattern=$1
    shift
    if "$@" >output 2>&1; then fail "it succeeded: $*"; fi
    grep -Eq -- "$pattern" output || { cat output >&2 && fail "no '$pattern' from $*"; }
}

test_module() {
    quietly env REQUIRE_VERSIONED_DLPACK=1 LD_LIBRARY_PATH="$build/tests/standin/lib" \
        "$1/bin/python" -B -m unittest discover -s "$top/tests/interop"
    quietly "$1/bin/python" "$top/tests/docs/run_python.py" "$top/README.md" "$top"/docs/*.md
}

own=$work/own
python3 -m venv "$own"
quietly "$own/bin/pip" install build

git -c advice.detachedHead=false clone --quiet "$top" "a checkout"
mkdir nothing
fails_with 'apt-get install libinih-dev zlib1g-dev libjansson-dev$' \
    env PKG_CONFIG_LIBDIR="$work/nothing" "$own/bin/pip" install "./a checkout"
[ -z "$(git -C "a checkout" status --porcelain --ignored)" ] || fail "pip changed the checkout"
fails_with 'apt-get install g\+\+$' env CXX=no-such-compiler "$own/bin/pip" install "git+file://$top"
pass "from a checkout and from a git URL, pip names the system packages that are missing"

quietly "$own/bin/python" -m build --sdist --outdir . "a checkout"
git -C "a checkout" ls-files -- ':!:.*' ':!:*/.*' | LC_ALL=C sort >tracked
if tar -tzf gpubuf-*.tar.gz | cut -d / -f 2- | LC_ALL=C sort | LC_ALL=C comm -23 tracked - | grep .; then
    fail "those files are not in the sdist; add their folder to pyproject.toml"
fi
quietly "$own/bin/pip" install --no-cache-dir gpubuf-*.tar.gz
test_module "$own"
prefix=$(echo "$own"/lib/python*/site-packages/gpubuf/_prefix)
prints "$prefix/lib/gpubuf/strategy-pinned.so" \
    env LD_LIBRARY_PATH="$build/tests/standin/lib" "$own/bin/gpubuf" info --json --set fallback=none
(export PKG_CONFIG_LIBDIR="$prefix/lib/pkgconfig" && build_with gpubuf-core -o stack "$here/consumer/stack.c")
quietly ./stack
pass "from the sdist, pip gives the module with its own libraries, plugins, headers and command"

beside=$work/beside
python3 -m venv "$beside"
quietly make -C "$build" install-exec install-data DESTDIR="$work/staged"
staged=$(dirname "$(dirname "$(find "$work/staged" -path '*/bin/gpubuf')")")
cp -a "$staged/." "$beside"
quietly "$beside/bin/pip" install "./a checkout/python" 'numpy>=2.2.5'
test_module "$beside"
prints '^gpubuf [0-9]' "$beside/bin/python" -m gpubuf --version
pass "pip install ./python, beside an installed library"

# So that whatever is compiled on first use finds its sources in both.
files_in() {
    (cd "$1" && shift && find "$@" -type f ! -name '*.pyc' ! -path '*/_prefix/*' | LC_ALL=C sort)
}
files_in "a checkout/python" gpubuf >expected
for each in "$own" "$beside"; do
    files_in "$each"/lib/python*/site-packages gpubuf | diff expected - || fail "$each lacks files"
done
files_in "$staged" include share/gpubuf >expected
files_in "$prefix" include share/gpubuf | diff expected - || fail "the wheel lacks files"
pass "both hold every file of the package, and the wheel all that make installs"
