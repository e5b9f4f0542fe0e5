"""Reads a library's ABI with abidw, and edits it for a fair comparison.

abidw's own filter lets private structures through, and abidiff's suppression for growth at the
end also hides changes to the members before it. So both are done here, on the XML.
"""

from __future__ import annotations

import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

ABIDW = """abidw --exported-interfaces-only --no-architecture --no-comp-dir-path --no-corpus-path
    --no-elf-needed --no-parameter-names --no-show-locs --type-id-style hash"""


def read(library: Path, public: set[str]) -> ET.Element:
    """The exported functions and the types that they reach. Only `public` structures are open."""
    corpus = ET.fromstring(subprocess.check_output([*ABIDW.split(), library]))
    types: dict[str, ET.Element] = {}
    functions = {}
    for unit in corpus.findall("abi-instr"):
        corpus.remove(unit)
        for node in unit.iter():
            if "elf-symbol-id" in node.attrib:
                functions[node.attrib["name"]] = node
        for node in unit:
            if node.tag == "class-decl" and node.get("name") not in public:
                _make_opaque(node)
            if "id" in node.attrib:
                types.setdefault(node.attrib["id"], node)

    exported = {symbol.attrib["name"] for symbol in corpus.iter("elf-symbol")}
    if undescribed := exported - set(functions):
        raise SystemExit(f"{library}: no debug information (-g) for {min(undescribed)}")

    ordered = [functions[name] for name in sorted(functions)]
    unit = ET.SubElement(corpus, "abi-instr", {"address-size": "64"})
    unit.attrib.update(path=library.stem, language="LANG_C11")
    unit.extend([*_reached(ordered, types), *ordered])
    ET.indent(corpus)
    return corpus


def _make_opaque(structure: ET.Element) -> None:
    kept = {key: structure.attrib[key] for key in ("name", "id")}
    structure.clear()
    structure.attrib.update(kept, **{"is-struct": "yes", "is-declaration-only": "yes"})


def _reached(roots: list[ET.Element], types: dict[str, ET.Element]) -> list[ET.Element]:
    reached, pending = {}, list(roots)
    while pending:
        for node in pending.pop().iter():
            used = node.get("type-id", "")
            if used in types and used not in reached:
                reached[used] = types[used]
                pending.append(types[used])
    return sorted(
        reached.values(), key=lambda n: (n.tag, n.get("name", ""), n.attrib["id"])
    )


def structures(corpus: ET.Element) -> list[ET.Element]:
    """Those whose members are known."""
    return [node for node in corpus.iter("class-decl") if len(node)]


def forget_growth(corpus: ET.Element, baseline: ET.Element, growable: set[str]) -> None:
    """Cuts each growable structure back to as many members as it has in the baseline."""
    known = {node.attrib["name"]: node for node in structures(baseline)}
    for structure in structures(corpus):
        name = structure.attrib["name"]
        if name in growable and name in known:
            del structure[len(known[name]) :]
            structure.set("size-in-bits", known[name].attrib["size-in-bits"])


def write(corpus: ET.Element, file: Path) -> None:
    # abidiff recognises the format by its single quotes.
    file.write_text(ET.tostring(corpus, encoding="unicode").replace('"', "'") + "\n")
