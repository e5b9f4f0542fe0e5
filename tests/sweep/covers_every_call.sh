#!/bin/sh
# The fault sweep's tour must call every function of the application's API.
set -eu
cd "${abs_top_srcdir:?}"

calls=$(cd core/include/gpubuf &&
    sed -n 's/^GPUBUF_API [^(]*\(gpubuf_[a-z_]*\)(.*/\1/p' \
        action.h buffer.h context.h private_pool.h runtime.h)
[ -n "$calls" ]

status=0
for call in $calls; do
    if ! grep -qw "$call" tests/sweep/*.c tests/support/stacks.c; then
        echo "the tour in tests/sweep does not call $call"
        status=1
    fi
done
exit $status
