#!/bin/sh
# The tarball holds every file that git tracks, but for those that only maintain the repository.
# Usage: tarball.sh TARBALL
set -eu
export LC_ALL=C

shipped=$(mktemp)
trap 'rm -f "$shipped"' EXIT
tar -tzf "$1" | cut -d / -f 2- | sort >"$shipped"
tracked=$(git -C "$(dirname "$0")/../.." ls-files -- ':!:.*' ':!:*/.*')

if echo "$tracked" | sort | comm -23 - "$shipped" | grep .; then
    echo "FAIL: those files are not in $1; list each in its folder's local.am" >&2
    exit 1
fi
echo "PASS: $1 holds all $(echo "$tracked" | wc -l) tracked files"
