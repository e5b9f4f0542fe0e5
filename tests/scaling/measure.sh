#!/bin/sh
# measure.sh PROGRAM: prints the instructions that a call takes as the work grows, then the memory
# in use over 10^8 actions. Only gpubuf's own instructions count, not the driver's. Needs valgrind.
set -eu

program=$1
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

instructions_per_call() {
    calls=$(valgrind -q --tool=callgrind --callgrind-out-file="$profile" --compress-strings=no \
        --toggle-collect='measured_*' "$program" "$@")
    # A cost line that follows "calls=" is the callee's, and is counted under its own object.
    awk -v calls="$calls" '
        /^ob=/     { ours = /\/(libgpubuf|strategy-|flow-)[^\/]*$/ }
        /^calls=/  { getline; next }
        /^[0-9+*-]/ && ours { sum += $2 }
        END        { printf "%.0f", sum / calls }' "$profile"
}

table() {
    workload=$1
    shift
    printf '%12s %s\n' "$workload" "instructions a call"
    for size in "$@"; do
        cost=$(instructions_per_call "$workload" pool "$size")
        printf '%12s %s\n' "$size" "$cost"
    done
    echo
}

table ranges 100 1000 10000 100000
table blocks 1000 10000 100000 1000000
"$program" actions pool 100000000
