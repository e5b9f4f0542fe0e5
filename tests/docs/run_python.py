"""Runs each ```python block of the given Markdown files, as a program of its own in an empty folder.

Usage: run_python.py [--frameworks] FILE...

It takes the blocks that use neither PyTorch nor CuPy; or with --frameworks, only those that do. A
comment "# prints: LINE" gives a line that the program must print.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"^( *)```python *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FRAMEWORK = re.compile(r"torch|cupy|transformers")
EXPECTED = re.compile(r"# prints: (.*)")


def blocks(page):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(2))
        code = re.sub(f"(?m)^{block[1]}", "", block[2])
        # With the blank lines, a traceback's numbers are those of the page.
        yield f"{page}:{line + 1}", "\n" * line + code


def failure_of(code):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "block.py").write_text(code)
        run = subprocess.run(
            [sys.executable, "-B", "block.py"],
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
    if run.returncode:
        return f"exit status {run.returncode}\n{run.stderr}"
    for expected in EXPECTED.findall(code):
        if expected not in run.stdout.splitlines():
            return f"it should print {expected}\n{run.stdout}"
    return None


def main(arguments):
    with_frameworks = "--frameworks" in arguments
    pages = [Path(each) for each in arguments if each != "--frameworks"]
    failures = {
        place: failure_of(code)
        for page in pages
        for place, code in blocks(page)
        if bool(FRAMEWORK.search(code)) == with_frameworks
    }
    for place, failure in failures.items():
        print(f"FAIL: {place}: {failure}" if failure else f"PASS: {place}")
    if not failures:
        return "There is no such Python code in those files."
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
