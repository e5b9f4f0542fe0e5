# shellcheck shell=bash
# Sourced by each step: moves to the top of the tree, and prints the step's time when it ends.
set -euo pipefail

step=$(basename "$0")
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=$(nproc)
venv=$top/build-ci/venv
cd "$top"
PATH=$venv/bin:$PATH

report() {
    local status=$?
    times >"$top/build-ci/$step.times"
    echo "== $step: exit status $status after $SECONDS s; CPU $(tail -n 1 "$top/build-ci/$step.times")"
}
mkdir -p build-ci
trap report EXIT

# enter_build NAME [CONFIGURE_OPTION...]: configures build-ci/NAME and moves into it.
enter_build() {
    [[ -x configure ]] || autoreconf -i
    mkdir -p "build-ci/$1"
    cd "build-ci/$1"
    shift
    # Libtool starts faster under sh than under bash.
    [[ -f Makefile ]] ||
        CONFIG_SHELL=/bin/sh "$top/configure" --quiet --enable-werror NVCCFLAGS= "$@"
}

# Moves into the build of the README's commands, which several steps share.
enter_main_build() {
    [[ -f build/Makefile ]] || tools/quickstart --enable-werror
    cd build
}

build() {
    make -s -j"$jobs" "$@"
}

# from_conda_forge FOLDER FILE PACKAGE...: installs into build-ci/FOLDER, unless FILE is there.
from_conda_forge() {
    local prefix=$top/build-ci/$1
    [[ ! -e $prefix/$2 ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "This step needs micromamba, or else $prefix/$2 from: ${*:3}" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${@:3}"
}
