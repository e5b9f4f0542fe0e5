"""hooks.py PROGRAM: counts the instructions that the hooks add to gpubuf_malloc and gpubuf_free.

It prints the counts, and exits with 1 if one is over its limit. Needs valgrind.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from check import HANG_SECONDS, instructions_in

PAIRS = 4096
# PyTorch's allocator takes about 3,500 for a pair, and ours must stay under a third of that.
MOST_ADDED = 160
CASES = (
    ("request", "gpubuf_hooks_allocate, a side stream that lasts", MOST_ADDED),
    ("default", "gpubuf_torch_malloc, the default stream", MOST_ADDED),
    ("kept", "gpubuf_torch_malloc, a side stream that lasts", MOST_ADDED),
    ("may_die", "gpubuf_torch_malloc, a stream that may be destroyed", 2 * MOST_ADDED),
    (
        "may_die_and_misses",
        "the same, when it has kept no block of the size",
        6 * MOST_ADDED,
    ),
)


def instructions_a_pair(program: str, case: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        command = [
            *("valgrind", "-q", "--tool=callgrind", "--compress-strings=no"),
            *("--toggle-collect=measured_part*", f"--callgrind-out-file={profile}"),
            *(program, case, str(PAIRS)),
        ]
        subprocess.run(command, check=True, timeout=HANG_SECONDS)
        if counted := instructions_in(profile):
            return counted / PAIRS
    raise SystemExit(f"callgrind counted nothing in {case}")


def main(program: str) -> int:
    bare = instructions_a_pair(program, "bare")
    print(f"{'instructions for an allocate and a free':60}{'in all':>8}{'added':>8}")
    print(f"  {'gpubuf_malloc':58}{bare:8.0f}")
    failures = 0
    for case, title, most in CASES:
        count = instructions_a_pair(program, case)
        verdict = f"  FAILED: over {most}" if count - bare > most else ""
        print(f"  {title:58}{count:8.0f}{count - bare:8.0f}{verdict}")
        failures += bool(verdict)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
