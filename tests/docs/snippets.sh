#!/bin/sh
# Compiles each ```c block of the given Markdown files, as a whole translation unit.
# Usage: snippets.sh FILE...
set -eu

top=$(dirname "$0")/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# With #line, the compiler's messages point into the page.
awk -v work="$work" '
    /^ *```c *$/ {
        out = work "/" ++blocks ".c"
        printf "#line %d \"%s\"\n", FNR + 1, FILENAME >out
        next
    }
    /^ *```/ { out = "" }
    out      { print >out }
    END      { if (!blocks) { print "There is no C code in those files."; exit 1 } }' "$@"

# An excerpt may define a function that it never calls.
set -- "$work"/*.c
# shellcheck disable=SC2086
${CC:-cc} -std=c11 -Wall -Wextra -Werror -Wno-unused-function -fsyntax-only \
    -I"$top/core/include" -I"$top/interop/dlpack/include" -I"$top/interop/hooks/include" \
    ${CPPFLAGS-} "$@"
echo "PASS: all $# blocks of C in the docs compile"
