#!/bin/sh
# An installed copy replays its samples, and a C program changes strategy by gpubuf.ini alone.
. "$(dirname "$0")/common.sh"

for sample in "$datadir"/gpubuf/traces/*.csv.gz; do
    prints '"peak_reserved_bytes": *[1-9]' "$bindir/gpubuf" replay --json "$sample"
done
pass "gpubuf replay, on the installed samples"

build_with gpubuf-core -std=c11 -Wall -Wextra -Wpedantic -Werror -o stack "$here/consumer/stack.c"

# runs_on STACK INI: with that file, the same program gets right results from those strategies.
runs_on() {
    printf '[gpubuf]\nfallback = none\n%b\n' "$2" >gpubuf.ini
    prints "^strategies: $1\$" env LD_LIBRARY_PATH="${STANDIN%/*}" ./stack
    pass "a C program built by pkg-config, on $1"
}

runs_on host 'strategy = host'
runs_on 'pool host' 'strategy = pool\n[pool]\nupstream = host'
if [ -n "$STANDIN" ]; then
    runs_on pinned 'strategy = pinned'
    runs_on unified 'strategy = unified'
    runs_on 'pool pinned' 'strategy = pool'
fi

version=$(pkg-config --modversion gpubuf-core)
prints "^headers $version, library $version\$" env LD_LIBRARY_PATH="${STANDIN%/*}" ./stack
pass "the headers, the library and pkg-config agree on the version"
