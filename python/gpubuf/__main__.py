"""`python -m gpubuf`, which is also the `gpubuf` command that pip installs.

`convert` is written in Python, since it reads pickles. Every other command is the C program's.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
from pathlib import Path

from ._convert import command as convert
from ._library import BUNDLED, CHECKOUT_BUILD


def _find_program() -> str | None:
    """Looks where the libraries are looked for, so as to find the program that goes with them."""
    folders = [BUNDLED / "bin"]
    if "GPUBUF_LIBRARY_PATH" not in os.environ:
        folders += [CHECKOUT_BUILD / "tools/gpubuf", Path(sys.prefix, "bin")]
    for folder in (*map(str, folders), *os.get_exec_path()):
        program = shutil.which("gpubuf", path=folder)
        # pip's command is this module, which would start itself for ever.
        if program and Path(program).resolve() != Path(sys.argv[0]).resolve():
            return program
    return None


def main() -> int:
    arguments = sys.argv[1:]
    # Python ignores these, and a program that it starts would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if arguments[:1] == ["convert"]:
        return convert.main(arguments[1:])
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = _find_program()
    if program is None:
        print(
            "gpubuf: the C program is not installed, so the only command is 'convert'",
            file=sys.stderr,
        )
        return 2
    os.execv(program, ["gpubuf", *arguments])


if __name__ == "__main__":
    sys.exit(main())
