#!/bin/sh
# The driver and the summary count what ran, and pass nothing that did not.
set -eu

harness=${abs_top_srcdir:?}/tests/harness
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# expect STATUS LINE PROGRAM: running PROGRAM alone ends with that status and closing line.
expect() {
    "$harness/driver.sh" --test-name t --log-file t.log --trs-file t.trs -- "$3" >/dev/null
    status=0
    "$harness/summary.sh" yes '' t.trs >out || status=$?
    if [ "$status $(tail -n 1 out)" != "$1 $2" ]; then
        echo "expected status $1 and '$2', got $status and:"
        cat out
        exit 1
    fi
}

expect_plain() {
    echo "exit $3" >plain.sh
    expect "$1" "$2" ./plain.sh
}

expect_criterion() {
    printf '#include <criterion/criterion.h>\n%s\n' "$3" >suite.c
    # shellcheck disable=SC2046
    $CC suite.c -o suite $(pkg-config --cflags --libs criterion)
    expect "$1" "$2" ./suite
}

expect_plain 0 '1 passed, 0 failed, 0 skipped' 0
expect_plain 1 '0 passed, 1 failed, 0 skipped' 3
expect_plain 1 '0 passed, 0 failed, 1 skipped' 77

printf 'Test(a, b)\nTEST_ON(c, d, e)\nstatic int helper(void)\n' >cuda.c
"$harness/summary.sh" no 'cuda.c plain.sh' t.trs | grep ': 3 CUDA tests were left out'

pkg-config --exists criterion || exit 0
passes='Test(s, passes) { cr_assert(1); }'
expect_criterion 0 '1 passed, 0 failed, 1 skipped' "$passes Test(s, skips) { cr_skip_test(); }"
expect_criterion 1 '1 passed, 1 failed, 0 skipped' "$passes Test(s, fails) { cr_assert(0); }"
expect_criterion 1 '1 passed, 1 failed, 0 skipped' "$passes Test(s, dies) { __builtin_trap(); }"
expect_criterion 1 '0 passed, 1 failed, 0 skipped' ''
