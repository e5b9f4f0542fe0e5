"""Draws the JSON of figures.py as an SVG: a bar for each trace, in three panels."""

from __future__ import annotations

from html import escape
from typing import Any, NamedTuple

import page

LABELS, PANEL, GAP, LINE, TOP = 130, 230, 26, 28, 92
ROOM_FOR_VALUE = 52
STYLE = 'font-family="sans-serif" font-size="13" fill="#222"'


class Bar(NamedTuple):
    value: float
    low: float
    high: float


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(
    position: int, title: str, bars: list[Bar | None], target: float = 0
) -> list[str]:
    left = LABELS + position * (PANEL + GAP)
    bottom = TOP + LINE * len(bars)
    scale = (PANEL - ROOM_FOR_VALUE) / max(
        target, 1, *(bar.high for bar in bars if bar)
    )
    parts = [text(left, TOP - 12, title, 'font-weight="bold"')]
    if target:
        x = left + target * scale
        parts += [
            f'<path d="M{x:.1f} {TOP}V{bottom + 4}" stroke="#b3541e" stroke-dasharray="4 3"/>',
            text(
                x,
                bottom + 18,
                f"target: at most {target}",
                'text-anchor="middle" fill="#b3541e"',
            ),
        ]
    for line, bar in enumerate(bars):
        if not bar:
            continue
        y = TOP + LINE * line + LINE / 2
        end = left + bar.high * scale
        parts += [
            f'<path d="M{left} {y}h{bar.value * scale:.1f}" stroke="#5b8fc7" stroke-width="16"/>',
            f'<path d="M{left + bar.low * scale:.1f} {y}H{end:.1f}" stroke="#222"/>',
            text(max(end, left + target * scale) + 6, y + 4, page.number(bar.value)),
        ]
    return [*parts, f'<path d="M{left} {TOP}V{bottom}" stroke="#888"/>']


def draw(figures: dict[str, Any]) -> str:
    names = list(figures["traces"])

    def bars(row_id: str, base: float = 0, scale: float = 1) -> list[Bar | None]:
        found = (page.figure_of(figures, row_id, name) for name in names)
        return [
            Bar(*((each[key] - base) * scale for key in ("median", "low", "high")))
            if each
            else None
            for each in found
        ]

    counts = [figures["traces"][name]["instructions"] for name in names]
    where = "" if figures["bench"]["gpu"] else ": not run on a GPU"
    width, height = LABELS + 3 * (PANEL + GAP), TOP + LINE * len(names) + 34
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {STYLE}>',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            16,
            26,
            f"The pool on each trace{where}",
            'font-size="17" font-weight="bold"',
        ),
        text(
            16, 46, f"{page.hardware(figures)}. Less is better; lines span the rounds."
        ),
        *(
            text(
                LABELS - 8, TOP + LINE * line + LINE / 2 + 4, name, 'text-anchor="end"'
            )
            for line, name in enumerate(names)
        ),
        *panel(0, "Warm allocate or free, ns", bars("warm")),
        *panel(
            1,
            "Its instructions",
            [Bar(count, count, count) for count in counts],
            page.MOST_ALLOCATION_INSTRUCTIONS,
        ),
        *panel(2, "Reserved above peak live, %", bars("reserved", 1, 100)),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
