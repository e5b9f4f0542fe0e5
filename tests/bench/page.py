"""Turns the JSON of figures.py into the tables of docs/performance.md."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

MOST_ALLOCATION_INSTRUCTIONS = 200
MOST_ACTION_INSTRUCTIONS = 800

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


def measures_without_gpu(figures: dict[str, Any]) -> dict[str, str]:
    traces, action, costs = (
        figures["traces"].values(),
        figures["action"],
        figures["workloads"],
    )
    churn = rows_of(figures, "churn")[0]
    scaling = churn["targets"][0]
    limits = [row["targets"][0] for row in rows_of(figures, "limit")]
    reached = sum(limit["outcome"] == "met" for limit in limits)
    links = costs["dependencies"]
    return {
        "warm": judged(
            f"{span(each['instructions'] for each in traces)} instructions, "
            f"{sum(each['calls'] for each in traces)} driver calls",
            f"{MOST_ALLOCATION_INSTRUCTIONS} and none",
            met=all(
                each["instructions"] <= MOST_ALLOCATION_INSTRUCTIONS
                and not each["calls"]
                for each in traces
            ),
        ),
        "churn": judged(
            f"{scaling['value']:.2f}x on {figures['bench']['cpus']} CPUs: "
            f"{spread(churn['figures'][0])} million operations/s",
            f"{scaling.get('at_least', 0):.2g}x",
            met=scaling["outcome"] == "met",
        ),
        "limit": judged(
            f"1.02x completes {reached} of {len(limits)} traces",
            "all",
            met=reached == len(limits),
        ),
        "reserved-mean": f"{rows_of(figures, 'reserved-mean')[0]['figures'][0]['median']:.3f}x "
        "peak live, the mean over the traces",
        "cold": f"{span(each['cold_calls'] for each in traces)} driver calls a pass",
        "action": judged(
            f"{spread(rows_of(figures, 'action')[0]['figures'][0])} ns; "
            f"{number(action['instructions'])} instructions, {action['calls']} driver calls",
            f"{MOST_ACTION_INSTRUCTIONS} and none",
            met=action["instructions"] <= MOST_ACTION_INSTRUCTIONS
            and not action["calls"],
        ),
        "dependency": f"{links['records']} records, {links['waits']} waits and "
        f"{links['calls'] - links['records'] - links['waits']} other calls for 100 dependencies",
        "transfer": f"driver copies: {costs['upload']['copies']} up, "
        f"{costs['download']['copies']} down",
        "pageable": "no figure: the threaded ring is tested for correctness only",
        "strided": f"driver copies: {costs['tile']['copies']} for a tile, "
        f"{costs['column']['copies']} for a column, {costs['ranges']['copies']} for 1,024 ranges",
        "pipeline": f"{costs['pipeline']['host_waits']} host waits in 16 chunks, "
        "before the one for the results",
        "unified": f"{costs['unified']['prefetches']} prefetches for 3 stale ranges",
    }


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
        "not run beside PyTorch" if rows else "not run on a GPU"
    )


def table(heads: list[str], rows: Iterable[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def trace_line(figures: dict[str, Any], name: str) -> list[str]:
    counts = figures["traces"][name]
    reserved, limit = (figure_of(figures, each, name) for each in ("reserved", "limit"))
    return [
        f"`{name}`",
        spread(figure_of(figures, "warm", name)),
        number(counts["instructions"]),
        f"{reserved['median']:.3f}" if reserved else "none",
        spread(limit),
        spread(figure_of(figures, "tight", name)),
        f"{counts['cold_calls']:,}",
    ]


def hardware(figures: dict[str, Any]) -> str:
    bench = figures["bench"]
    return f"{bench['cpus']} CPUs of {bench['cpu']}, {bench['gpu'] or 'no GPU'}"


def tables(figures: dict[str, Any]) -> str:
    bench = figures["bench"]
    measures = measures_without_gpu(figures)
    targets = table(
        ["Work", "Target on a GPU", "On a GPU", "Measure that needs no GPU"],
        (
            [*words, on_gpu(figures, key), measures[key]]
            for key, words in TARGETS.items()
        ),
    )
    heads = ["Trace", "Warm, ns", "Instructions", "Reserved", "Smallest limit"]
    traces = table(
        [*heads, "At that limit, ns", "Cold driver calls"],
        (trace_line(figures, name) for name in figures["traces"]),
    )
    where = "on the GPU" if bench["gpu"] else "over host memory, not on a GPU"
    return (
        f"gpubuf {bench['version']} on {hardware(figures)}, with a load average of "
        f"{figures['load']} beforehand. Times are medians of {bench['rounds']} rounds, with the "
        f"lowest and highest.\n\n{targets}\n"
        f"Each trace, {where}. Times and instructions are for one allocate or free; memory is "
        f"in multiples of the trace's peak of live bytes.\n\n{traces}"
    )
