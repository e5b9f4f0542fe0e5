"""Turns the JSON of peer_figures.py into the tables of docs/performance.md and the README."""

from __future__ import annotations

from statistics import geometric_mean
from typing import Any

import page

# How many times faster than each allocator gpubuf is meant to be, over all the traces.
SPEEDUP_TARGETS = {"PyTorch": 13, "RMM": 3.7}
MOST_ALLOCATION_INSTRUCTIONS = 200
MOST_ACTION_INSTRUCTIONS = 650


def speedup(line: Any, peer: str) -> float:
    return float(line["ns"][peer]["median"] / line["ns"]["gpubuf"]["median"])


def mean_speedup(peers: Any, peer: str) -> float:
    return geometric_mean(speedup(line, peer) for line in peers["traces"].values())


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.1f}x"


def cells(line: Any, peer_names: list[str]) -> list[str]:
    row = [page.spread(line["ns"]["gpubuf"])]
    for peer in peer_names:
        row += [page.spread(line["ns"][peer]), times(speedup(line, peer))]
    if line["on_gpu"]:
        on_gpu = (
            f"{name}: {page.spread(each)}" for name, each in line["on_gpu"].items()
        )
        row.append("; ".join(on_gpu))
    return row


def heads(peers: Any, work: str, peer_names: list[str]) -> list[str]:
    row = [work, "Instructions", "gpubuf, ns"]
    for peer in peer_names:
        row += [f"{peer}, ns", "Ratio"]
    return [*row, "On the GPU, ns"] if peers["gpu"] else row


def allocation_table(peers: Any) -> str:
    names = list(SPEEDUP_TARGETS)
    lines = [
        [f"`{trace}`", page.number(line["instructions"]), *cells(line, names)]
        for trace, line in peers["traces"].items()
    ]
    means = ["geometric mean", "", ""]
    for peer, target in SPEEDUP_TARGETS.items():
        mean = mean_speedup(peers, peer)
        means += ["", page.judged(times(mean), f"{target}x", met=mean >= target)]
    return page.table(heads(peers, "Allocate or free", names), [*lines, means])


def action_table(peers: Any) -> str:
    line = peers["action"]
    instructions = page.judged(
        page.number(line["instructions"]),
        str(MOST_ACTION_INSTRUCTIONS),
        met=line["instructions"] <= MOST_ACTION_INSTRUCTIONS,
    )
    work = "Three current operands, rotating over 16 buffers"
    return page.table(
        heads(peers, "Prepare and register", ["StarPU"]),
        [[work, instructions, *cells(line, ["StarPU"])]],
    )


def tables(peers: Any) -> str:
    return (
        f"{allocation_table(peers)}\n{action_table(peers)}\n"
        f"gpubuf {peers['version']} on {page.hardware(peers)}, with a load average of "
        f"{peers['load']} beforehand. Times are medians, with the lowest and highest.\n"
    )


def headline(peers: Any) -> str:
    own = page.span(line["ns"]["gpubuf"]["median"] for line in peers["traces"].values())
    pytorch, rmm = (times(mean_speedup(peers, peer)) for peer in SPEEDUP_TARGETS)
    action = peers["action"]
    return page.table(
        ["CPU time to", "gpubuf", "Beside its peers"],
        [
            [
                "allocate or free",
                f"{own} ns",
                f"**{pytorch}** faster than PyTorch's allocator, **{rmm}** faster than RMM's pool",
            ],
            [
                "declare a kernel's three operands",
                f"{page.number(action['ns']['gpubuf']['median'])} ns",
                f"**{times(speedup(action, 'StarPU'))}** faster than a StarPU task",
            ],
        ],
    )
