#!/bin/sh
# Fuzzes one target with libFuzzer, ASan and UBSan. Needs clang, and no configured tree.
# Usage: tests/fuzz/run.sh TARGET SECONDS
# An input that breaks the target is left in its corpus, where `make check` replays it.
set -eu
cd "$(dirname "$0")/../.."

case ${1-} in
ini) sources="core/src/config/*.c core/src/base/arena.c core/src/base/error.c core/src/base/text.c -linih" ;;
trace) sources="$(printf 'tools/gpubuf/trace/%s.c ' builder cells error foreign header lines rows trace) -lcsv -lz" ;;
*)
    echo "Usage: $0 TARGET SECONDS; the targets are the folders of tests/fuzz." >&2
    exit 2
    ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/corpus"
# shellcheck disable=SC2086
clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -D_GNU_SOURCE \
    -DGPUBUF_SYSCONFDIR='"/etc"' -DTOP_SRCDIR='"."' -I. -Icore/include -Icore/src \
    -o "$work/fuzzer" "tests/fuzz/$1.c" $sources
"$work/fuzzer" -max_total_time="${2-60}" -timeout=5 -artifact_prefix="tests/fuzz/$1/" \
    "$work/corpus" "tests/fuzz/$1"
