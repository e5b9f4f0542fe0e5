# shellcheck shell=sh disable=SC2154
# Sourced before each test: selects the driver and hides the user's own gpubuf settings.

for name in $(env | sed -n 's/^\(GPUBUF_[A-Za-z0-9_]*\)=.*/\1/p'); do
    unset "$name"
done
# This ends the search for gpubuf.ini. A test of the search itself unsets it.
export GPUBUF_CONFIG="$abs_top_srcdir/tests/harness/empty.ini"

case $GPU in
standin | rehearsal)
    export LD_LIBRARY_PATH="$abs_top_builddir/tests/standin/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    ;;
real)
    # By default streams share 8 hardware queues, where one test's stall would hold up its others.
    export CUDA_DEVICE_MAX_CONNECTIONS="${CUDA_DEVICE_MAX_CONNECTIONS:-32}"
    ;;
*)
    echo "GPU is 'standin', 'real' or 'rehearsal', not '$GPU'" >&2
    exit 2
    ;;
esac

# Criterion notices a leak only if it aborts the test. Tests ask for absurd sizes on purpose, and
# the real driver maps memory in ASan's shadow gap.
export ASAN_OPTIONS="abort_on_error=1:allocator_may_return_null=1:protect_shadow_gap=0:${ASAN_OPTIONS-}"
export LSAN_OPTIONS="suppressions='$abs_top_srcdir/tests/strategy/opencl/leaks.supp':print_suppressions=0:${LSAN_OPTIONS-}"
export UBSAN_OPTIONS="abort_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS-}"
export TSAN_OPTIONS="halt_on_error=1:allocator_may_return_null=1:${TSAN_OPTIONS-}"
# PoCL takes about a second to compile a kernel, so all tests share its cache, whatever their $HOME.
export POCL_CACHE_DIR="$abs_top_builddir/tests/pocl-cache"
export PYTHONDONTWRITEBYTECODE=1
