"""The ABI check fails on planted breaks, and passes the growth that the headers allow."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
import xml.etree.ElementTree as ET
from pathlib import Path

import abi
import corpus

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "core/include"
# Through these two, a library reaches the tables as the core does.
SOURCE = """#include <gpubuf/flow.h>
const gpubuf_flow *gpubuf_flow_entry(void) { return 0; }
struct gpubuf_runtime { int private; };
int gpubuf_one(gpubuf_runtime *runtime, gpubuf_operand *o) { return runtime->private + !o; }
"""
NEW = "void (*added)(void);"


def changed(text, edits):
    for pattern, replacement in edits:
        text = re.sub(pattern, replacement, text)
    return text


def append_to(structure):
    return (rf"\}} {structure};", f"{NEW} }} {structure};")


class Check(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.work = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.work)
        cls.run_with("write").check_returncode()

    @classmethod
    def run_with(cls, command, *edits):
        """Runs abi.py on a library built from the headers and SOURCE, with those edits."""
        (cls.work / "gpubuf").mkdir(exist_ok=True)
        files = {f"gpubuf/{h.name}": h.read_text() for h in INCLUDE.glob("gpubuf/*.h")}
        files["one.c"] = SOURCE
        for pattern, _ in edits:
            assert any(re.search(pattern, text) for text in files.values()), pattern
        for name, text in files.items():
            (cls.work / name).write_text(changed(text, edits))
        build = "-g -shared -fPIC -I. -o one.so one.c"
        compiler = os.environ.get("CC", "cc")
        subprocess.check_call(shlex.split(f"{compiler} {build}"), cwd=cls.work)
        return subprocess.run(
            [sys.executable, "-B", HERE / "abi.py", command, "baseline", ".", "one.so"],
            cwd=cls.work,
            capture_output=True,
            text=True,
            check=False,
        )

    def assert_breaks(self, named, *edits):
        result = self.run_with("check", *edits)
        self.assertEqual(result.returncode, 1, result)
        self.assertIn("FAIL: ", result.stderr)
        self.assertIn(named, result.stdout + result.stderr)

    def test_growth_passes(self):
        result = self.run_with(
            "check",
            append_to("gpubuf_strategy"),
            append_to("gpubuf_flow"),
            (r"(?s)(struct gpubuf_services \{.*?)\n\};", rf"\1 {NEW} }};"),
            (r"\} gpubuf_status;", "GPUBUF_ERROR_NEW = 99 } gpubuf_status;"),
            ("int private;", "long before; int private;"),
            ("int gpubuf_one", "void gpubuf_two(void) {} int gpubuf_one"),
        )
        self.assertEqual(result.returncode, 0, result)

    def test_an_operation_in_the_middle(self):
        self.assert_breaks("gpubuf_strategy", (r"void \(\*trim\)", rf"{NEW} \g<0>"))

    def test_two_operations_of_one_type_swapped(self):
        swap = r"(?s)\(\*register_action\)(.*)\(\*cancel_action\)"
        self.assert_breaks(
            "cancel_action", (swap, r"(*cancel_action)\1(*register_action)")
        )

    def test_a_signature_changed_while_the_table_grows(self):
        signature = (r"\(\*trim\)\(void \*self", r"\g<0>, size_t keep")
        self.assert_breaks("trim", signature, append_to("gpubuf_strategy"))

    def test_the_last_service_removed(self):
        self.assert_breaks("fences_clear", (r"void \(\*fences_clear\).*;", ""))

    def test_an_array_element_grown(self):
        self.assert_breaks("gpubuf_operand", append_to("gpubuf_operand"))

    def test_a_function_removed(self):
        self.assert_breaks("gpubuf_one", ("int gpubuf_one", "int gpubuf_other"))

    def test_a_flag_renumbered(self):
        self.assert_breaks("GPUBUF_ACTION_TRY", ("ACTION_TRY = 1", "ACTION_TRY = 64"))


class Baseline(unittest.TestCase):
    def test_it_covers_the_plugin_tables_and_names_no_path(self):
        covered = set()
        for file in HERE.glob("baseline/*.abi"):
            self.assertNotRegex(file.read_text(), r"='[^'=]*/")
            covered |= {s.get("name") for s in corpus.structures(ET.parse(file))}
        self.assertLessEqual(abi.GROWABLE, covered)


if __name__ == "__main__":
    if not shutil.which("abidiff"):
        print("needs abidiff (Debian: abigail-tools)")
        sys.exit(77)
    # The check itself is not instrumented, so once is enough.
    if os.environ.get("SANITIZER"):
        sys.exit(77)
    unittest.main()
