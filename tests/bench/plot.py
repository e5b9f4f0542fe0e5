"""Draws the JSON of peer_figures.py as an SVG: for each trace, a bar for each allocator."""

from __future__ import annotations

from html import escape
from typing import Any

import page

WIDTH, LEFT, TOP, BAR, GAP = 760, 130, 66, 15, 11
ROOM_FOR_LABEL = 110
COLOURS = {"gpubuf": "#1f6fc5", "RMM": "#8d97a3", "PyTorch": "#c3c9d1"}
STYLE = 'font-family="sans-serif" font-size="12" fill="#222"'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bars(top: float, trace: str, ns: dict[str, Any], scale: float) -> list[str]:
    middle = top + BAR * len(COLOURS) / 2
    parts = [text(LEFT - 8, middle + 4, trace, 'text-anchor="end"')]
    for line, (name, colour) in enumerate(COLOURS.items()):
        y, median = top + BAR * line, ns[name]["median"]
        length = median * scale
        weight = 'font-weight="bold"' if name == "gpubuf" else ""
        parts += [
            f'<path d="M{LEFT} {y + 1}h{length:.1f}v{BAR - 2}H{LEFT}z" fill="{colour}"/>',
            text(LEFT + length + 6, y + BAR - 3, f"{name} {median:.0f}", weight),
        ]
    return parts


def draw(peers: dict[str, Any]) -> str:
    traces = {name: line["ns"] for name, line in peers["traces"].items()}
    longest = max(each["median"] for ns in traces.values() for each in ns.values())
    scale = (WIDTH - LEFT - ROOM_FOR_LABEL) / longest
    step = BAR * len(COLOURS) + GAP
    height = TOP + step * len(traces)
    title = "Nanoseconds to allocate or free, on traces of real programs"
    method = f"CPU time, not on a GPU: the peers' CUDA calls cost nothing. {page.hardware(peers)}."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {STYLE}>',
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, title, 'font-size="17" font-weight="bold"'),
        text(16, 46, method),
    ]
    for index, (name, ns) in enumerate(traces.items()):
        parts += bars(TOP + step * index, name, ns, scale)
    return "\n".join([*parts, "</svg>\n"])
