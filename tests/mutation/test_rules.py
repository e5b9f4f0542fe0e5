"""The mutation tool finds its sites by name, so a rename can blind it. This notices, at no cost."""

import os
import re
import unittest
from pathlib import Path

import rules
import suite
from sites import files_in, find_sites, read_equivalents

ROOT = Path(os.environ["abs_top_srcdir"])
SITES = find_sites(ROOT)


def count_in(glob):
    files = files_in(ROOT, glob)
    return sum(site.path in files for site in SITES)


class Rules(unittest.TestCase):
    def test_every_name_finds_a_site(self):
        names = {*rules.CALLS, *rules.MACROS, *rules.SETS, *rules.SET_UPDATES}
        names |= {f"{name}=" for name in rules.STORES}
        used = {name for site in SITES for name in site.rules}
        self.assertEqual(names - used, set(), "rename or remove these in rules.py")

    def test_every_folder_has_sites(self):
        for part in rules.PARTS.values():
            for glob in part.globs:
                self.assertGreater(count_in(glob), 0, glob)

    def test_no_part_has_lost_sites(self):
        for name, part in rules.PARTS.items():
            self.assertGreaterEqual(sum(map(count_in, part.globs)), part.least, name)

    def test_every_equivalent_site_exists(self):
        gone = read_equivalents(ROOT).keys() - {site.name for site in SITES}
        self.assertEqual(gone, set(), "rename or remove these in equivalent.txt")

    def test_every_program_exists(self):
        for program in suite.PROGRAMS:
            fragment = (ROOT / program).with_name("local.am").read_text()
            self.assertRegex(fragment, rf"TESTS \+= {re.escape(program)}\n")


if __name__ == "__main__":
    unittest.main()
