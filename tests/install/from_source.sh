#!/bin/sh
# Installs into a new prefix and deletes the source. Tests that copy, moves it, and tests it again.
# Usage: from_source.sh GIT_URL [CONFIGURE_OPTION...]
set -eu

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset MAKEFLAGS
origin=$1
shift
echo "Installing from $origin"

git -c advice.detachedHead=false clone --quiet "$origin" "$work/source"
cd "$work/source"
{
    autoreconf -i &&
        CONFIG_SHELL=/bin/sh ./configure --prefix="$work/prefix" CFLAGS=-O0 CXXFLAGS=-O0 NVCCFLAGS= "$@" &&
        make -j"$(nproc)" install
} >"$work/log" 2>&1 || { tail -n 50 "$work/log" && exit 1; }

if git status --porcelain | grep .; then
    echo "FAIL: .gitignore does not cover those files of a build in the source tree" >&2
    exit 1
fi
cd "$work"
rm -rf source

# check PREFIX TEST...
check() {
    prefix=$work/$1
    shift
    for test; do "$here/$test.sh" "$prefix/bin" "$prefix/lib" "$prefix/share"; done
}

check prefix files main_job
echo "Moving the prefix"
mkdir elsewhere
mv prefix elsewhere/moved
check elsewhere/moved main_job consumers
