"""Turns the JSON of figures.py into the tables of docs/performance.md."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

TIGHT_LIMIT = 1.02  # times a trace's peak of live bytes

# The id of a row of `gpubuf bench`: its work, and its target on a GPU.
TARGETS = {
    "warm": ("Allocate or free, warm", "10x PyTorch's allocator, 25x cudaMallocAsync"),
    "churn": ("Churn from 8 threads", "6x one thread"),
    "limit": (
        "Smallest `device_limit`",
        "1.02x peak live, and no slower there than PyTorch's expandable segments at theirs",
    ),
    "reserved-mean": ("Reserved with no limit", "no more than expandable segments"),
    "cold": ("First, cold pass", "no slower than PyTorch's"),
    "action": ("Prepare and register, 3 current operands", "4% of a bare launch"),
    "dependency": ("A dependency across streams", "within 10% of a record and a wait"),
    "transfer": (
        "Upload and download, 16 MiB or more",
        "97% of raw page-locked copies",
    ),
    "pageable": ("Wrapped pageable memory, 512 MiB", "5x `cuMemcpy` up, 3x down"),
    "strided": (
        "Strided, tiled and 1,024 small copies",
        "within 15% of the best method",
    ),
    "pipeline": (
        "Upload, compute and download pipeline",
        "95% of three streams, 2x serial",
    ),
    "unified": ("`unified` with declared ranges", "4x managed memory left to fault"),
}


def rows_of(figures: dict[str, Any], row_id: str) -> list[Any]:
    return [
        row for row in figures["bench"]["rows"] if row["id"] == row_id and row["ran_on"]
    ]


def figure_of(figures: dict[str, Any], row_id: str, trace: str) -> Any:
    """gpubuf's figure in that row of a trace, or None."""
    rows = [
        row for row in rows_of(figures, row_id) if row["subject"].endswith(f", {trace}")
    ]
    return rows[0]["figures"][0] if rows and rows[0]["figures"][0]["median"] else None


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(figure: Any) -> str:
    if not figure:
        return "none"
    low, median, high = (number(figure[key]) for key in ("low", "median", "high"))
    return median if low == high else f"{median} ({low} to {high})"


def span(values: Iterable[float]) -> str:
    ordered = sorted(values)
    if not ordered:
        return "none"
    low, high = number(ordered[0]), number(ordered[-1])
    return low if low == high else f"{low} to {high}"


def judged(text: str, target: str, *, met: bool) -> str:
    return f"{text} (target {target}: {'met' if met else '**missed**'})"


def driver_calls(costs: dict[str, Any]) -> str:
    links = costs["dependencies"]
    others = links["calls"] - links["records"] - links["waits"]
    lines = {
        "100 dependencies across streams": f"{links['records']} records, "
        f"{links['waits']} waits and {others} other calls",
        "An upload, and a download": f"{costs['upload']['copies']} copy, "
        f"and {costs['download']['copies']}",
        "A tile, and a column": f"{costs['tile']['copies']} copy, "
        f"and {costs['column']['copies']}",
        "1,024 separate ranges": f"{costs['ranges']['copies']} batches of copies",
        "A pipeline of 16 chunks": f"{costs['pipeline']['host_waits']} waits of the host "
        "before the one for the results",
        "3 stale ranges under `unified`": f"{costs['unified']['prefetches']} prefetches",
    }
    return table(["Work", "Driver calls"], map(list, lines.items()))


def threads(figures: dict[str, Any]) -> str:
    bench, churn = figures["bench"], rows_of(figures, "churn")[0]
    scaling = churn["targets"][0]
    ratio = judged(
        f"{scaling['value']:.2f} times one thread's rate",
        f"{scaling.get('at_least', 0):.2g}",
        met=scaling["outcome"] == "met",
    )
    return (
        f"{churn['subject'].capitalize()}, allocates and frees at {ratio}: "
        f"{spread(churn['figures'][0])} million operations a second. That is the median of "
        f"{bench['rounds']} rounds, with the lowest and highest, on {hardware(bench)}.\n"
    )


def on_gpu(figures: dict[str, Any], row_id: str) -> str:
    """From the GPU kit's last run, or else from this machine's GPU."""
    kit = [
        row
        for part in figures.get("gpu", {}).get("parts", {}).values()
        for row in part["rows"]
    ]
    rows = [
        row
        for row in kit or figures["bench"]["rows"]
        if row["id"] == row_id and row["ran_on"] == "gpu"
    ]
    # A target is measured again beside each peer; its last figure stands.
    results = {
        (
            row["subject"],
            target["measure"],
        ): f"{row['subject']}: {target['value']:.3g} {target['measure']} ({target['outcome']})"
        for row in rows
        for target in row["targets"]
        if target["value"] is not None
    }
    return "<br>".join(results.values()) or (
        "not run beside PyTorch" if rows else "not run"
    )


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def memory_line(figures: dict[str, Any], name: str) -> list[str]:
    counts = figures["traces"][name]
    tight = counts["tight"]
    multiples = (figure_of(figures, each, name) for each in ("reserved", "limit"))
    return [
        f"`{name}`",
        *(f"{each['median']:.3f}" if each else "none" for each in multiples),
        f"{tight['remapped']:,}",
        f"{1e6 * tight['simulated_seconds'] / tight['operations']:.2f}",
        f"{counts['cold_calls']:,}",
    ]


def memory(figures: dict[str, Any]) -> str:
    heads = ["Trace", "Reserved with no limit", "Least limit"]
    heads += [f"At {TIGHT_LIMIT}: pieces remapped in a pass"]
    heads += [f"At {TIGHT_LIMIT}: simulated µs a call", "Driver calls of a cold pass"]
    mean = rows_of(figures, "reserved-mean")[0]["figures"][0]["median"]
    lines = [memory_line(figures, name) for name in figures["traces"]]
    return table(heads, [*lines, ["mean", f"{mean:.3f}", *[""] * (len(heads) - 2)]])


def hardware(machine: dict[str, Any]) -> str:
    return f"{machine['cpus']} CPUs of {machine['cpu']}, {machine['gpu'] or 'no GPU'}"


def sections(figures: dict[str, Any]) -> dict[str, str]:
    """By the names of their marks in the page."""
    targets = ([*words, on_gpu(figures, key)] for key, words in TARGETS.items())
    return {
        "memory": memory(figures),
        "threads": threads(figures),
        "driver calls": driver_calls(figures["workloads"]),
        "targets": table(["Work", "Target on a GPU", "Result"], targets),
    }
