#!/bin/sh
# Automake test driver: runs one test program and records a result for each test inside it.
set -u

# Only a guard against a hang; Criterion tests have their own, shorter timeout.
time_limit=600

while [ "$1" != -- ]; do
    case $1 in
    --test-name) name=$2 ;;
    --log-file) log=$2 ;;
    --trs-file) results=$2 ;;
    esac
    shift 2
done
shift

run() {
    timeout --foreground -k 10 "$time_limit" "$@" </dev/null >"$log" 2>&1
    status=$?
    echo "$name: exit status $status" >>"$log"
}

run_plain() {
    run "$@"
    case $status in
    0) echo PASS ;;
    77) echo SKIP ;;
    *) echo FAIL ;;
    esac
}

# Criterion's exit status alone passes an empty run, and its report alone misses a leak.
run_criterion() {
    report=$log.tap
    : >"$report"
    run "$@" --tap="$report"
    awk -v status="$status" '
        /^ok .*# SKIP/ { print "SKIP"; seen++; next }
        /^ok /         { print "PASS"; seen++ }
        /^not ok /     { print "FAIL"; seen++; failed++ }
        END            { if (!failed && (status != 0 || !seen)) print "FAIL" }' "$report"
    grep -Eq '^(not )?ok ' "$report" || echo "$name: ran no test" >>"$log"
    rm -f "$report"
}

run_any() {
    case $1 in
    *.py) if [ "$PYTHON" = : ]; then run_plain sh -c 'exit 77'; else run_plain "$PYTHON" "$@"; fi ;;
    *.sh) if [ -x "$1" ]; then run_plain "$@"; else run_plain sh "$@"; fi ;;
    *) if grep -q 'libcriterion\.so' "$1"; then run_criterion "$@"; else run_plain "$@"; fi ;;
    esac
}

run_any "$@" | sed 's/^/:test-result: /' >"$results"

for verdict in FAIL PASS SKIP; do
    grep -q "$verdict" "$results" && break
done
echo "$verdict: $name ($(grep -c "$verdict" "$results") of $(wc -l <"$results"))"
