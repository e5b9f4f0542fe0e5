#!/bin/bash
# Repeats thread tests with new seeds and a disturbed schedule, and stops at the first failure.
# Usage: soak.sh JITTER_LIBRARY SECONDS PROGRAM...
set -euo pipefail

jitter=$1 seconds=$2
shift 2
frequencies=(8 32 128 0)
# ASan would otherwise insist on being the first library.
export ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS-}

for program; do
    runs=0
    SECONDS=0
    while ((runs == 0 || SECONDS < seconds)); do
        run=("STRESS_SEED=$RANDOM" "STRESS_ROUNDS=${STRESS_ROUNDS:-2000}"
            "JITTER_ONE_IN=${frequencies[runs++ % ${#frequencies[@]}]}" "LD_PRELOAD=$jitter" "$program")
        status=0
        env "${run[@]}" >"$program.soak.log" 2>&1 || status=$?
        if ((status != 0)); then
            break
        fi
    done
    case $status in
    0) echo "PASS: $program ($runs runs)" ;;
    77) echo "SKIP: $program" ;;
    *)
        tail -n 40 "$program.soak.log"
        echo "FAIL: $program, exit status $status. This repeats its calls, but not its schedule:"
        echo "GPU=$GPU GPUBUF_CONFIG=$GPUBUF_CONFIG LD_LIBRARY_PATH=${LD_LIBRARY_PATH-} ${run[*]}"
        exit 1
        ;;
    esac
    rm "$program.soak.log"
done
