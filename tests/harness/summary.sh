#!/bin/sh
# Ends `make check`: shows the logs of what failed, then the totals.
# Usage: summary.sh BUILT_WITH_CUDA 'CUDA_TESTS' RESULT_FILE...
set -eu

built_with_cuda=$1 cuda_sources=$2
shift 2

# A source holds its Criterion tests, or is one test if it is a script or has a main.
tests_in() {
    case $1 in
    *.sh | *.py) echo 1 ;;
    *) grep -Ec '^((Parameterized)?Test|TEST[A-Z_]*|Theory|int main)\(' "$1" || [ $? = 1 ] ;;
    esac
}

for results; do
    if [ ! -f "$results" ]; then
        echo "${results%.trs} is not a test of this build." >&2
        exit 2
    elif grep -q FAIL "$results"; then
        printf '\n---- %s ----\n' "${results%.trs}.log"
        tail -n 100 "${results%.trs}.log"
    fi
done

echo
if [ "$built_with_cuda" = no ]; then
    left_out=0
    for source in $cuda_sources; do
        count=$(tests_in "$source")
        left_out=$((left_out + count))
    done
    echo "Built without the CUDA Toolkit: $left_out CUDA tests were left out."
fi

awk '{ n[$2]++ }
     END {
         printf "%d passed, %d failed, %d skipped\n", n["PASS"], n["FAIL"], n["SKIP"]
         exit n["FAIL"] > 0 || n["PASS"] == 0
     }' /dev/null "$@"
