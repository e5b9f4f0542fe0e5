#!/bin/sh
# The installed files name no absolute path to load from, and export only what they should.
. "$(dirname "$0")/common.sh"

# dynamic TAG FILE: the values of that entry of the dynamic section.
dynamic() {
    LC_ALL=C readelf -d "$2" | sed -En "s/.*\(($1)\).*\[(.*)\]/\2/p" | tr : '\n'
}

# exports FILE: its symbols, less the names of versions.
exports() {
    nm -D --defined-only --with-symbol-versions "$1" | awk '$2 != "A" { print $3 }'
}

for file in "$libdir"/libgpubuf-*.la "$libdir"/gpubuf/*.la; do
    [ ! -e "$file" ] || fail "$file is installed"
done
if grep -rF "$libdir" "$libdir"/pkgconfig/gpubuf-*.pc "$libdir/cmake/gpubuf"; then
    fail "those files name the prefix"
fi
for file in "$bindir/gpubuf" "$libdir"/libgpubuf-*.so "$libdir"/gpubuf/*.so; do
    [ -f "$file" ] || fail "$file is missing"
    ! dynamic 'RPATH|RUNPATH' "$file" | grep -v '^[$]ORIGIN' || fail "$file has that run path"
    ! dynamic NEEDED "$file" | grep -E '^/|^libcu' || fail "$file needs that library"
done
pass "no .la file, no absolute path, and nothing linked to CUDA"

for file in "$libdir"/libgpubuf-*.so; do
    soname=$(dynamic SONAME "$file")
    [ "${soname%.[0-9]*}" = "${file##*/}" ] || fail "$file has the soname '$soname'"
    exports "$file" >symbols
    [ -s symbols ] || fail "$file exports nothing"
    ! grep -Ev '^gpubuf_[a-z0-9_]+@@?GPUBUF_[0-9.]+$' symbols || fail "$file exports those"
done
pass "each library has a soname, and exports only versioned gpubuf_ symbols"

for file in "$libdir"/gpubuf/*.so; do
    name=${file##*/}
    [ "$(exports "$file")" = "gpubuf_${name%%-*}_entry" ] || fail "$file exports $(exports "$file")"
    ! nm -D --undefined-only "$file" | grep gpubuf_ || fail "$file imports those"
done
pass "each plugin exports its entry alone, and imports nothing from the core"
