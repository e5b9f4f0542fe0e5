#!/bin/sh
# The benchmark's PTX, which only a real driver ever loads, must assemble.
set -eu
: "${abs_top_srcdir:?}"

command -v ptxas >/dev/null || exit 77
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
# shellcheck disable=SC2086
$CC -I"$abs_top_srcdir" -x c - -o "$folder/print" <<'END'
#include "tools/gpubuf/bench/kernel.h"
#include <stdio.h>
int main(void) { return fputs(BENCH_KERNEL_PTX, stdout) < 0; }
END
"$folder/print" >"$folder/kernel.ptx"
ptxas --warning-as-error -arch sm_80 "$folder/kernel.ptx" -o "$folder/kernel.cubin"
