"""Trains a small transformer on PyTorch's own allocator and on gpubuf's, and compares them.

Needs a GPU, PyTorch and the gpubuf module; exits with 77 without the first two. It has not yet
run on a GPU. Each run is a process of its own, since an allocator cannot be swapped once used.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import os
import random
import statistics
import subprocess
import sys
import time
import warnings
from typing import Any

ALLOCATORS = ("stock", "gpubuf")
VOCABULARY, WIDTH, HEADS, LAYERS = 8192, 512, 8, 6
WARM_STEPS = 5
TIMING_NOISE = 1.02
SKIPPED = 77


def build_model(torch: Any) -> Any:
    nn = torch.nn
    layers = [
        nn.TransformerEncoderLayer(
            WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True
        )
        for _ in range(LAYERS)
    ]
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY)
    )


def train(allocator: str, steps: int) -> dict[str, Any]:
    """Learn to reverse random sequences, in batches whose shape changes at every step."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Deterministic cuBLAS needs it.
    torch = importlib.import_module("torch")
    gpubuf = importlib.import_module("gpubuf")
    if allocator == "gpubuf":
        # The pluggable interface is slower, and its figures must not pass for the allocator's.
        warnings.filterwarnings("error", "gpubuf cannot compile")
        gpubuf.install_torch_allocator()
    torch.use_deterministic_algorithms(mode=True)
    torch.manual_seed(1)
    shapes = random.Random(1)
    model = build_model(torch).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    losses, seconds = [], []
    for _ in range(steps):
        tokens = torch.randint(
            VOCABULARY, (shapes.randint(4, 32), shapes.randint(64, 512))
        ).cuda()
        torch.cuda.synchronize()
        start = time.perf_counter()
        optimizer.zero_grad()
        logits = model(tokens).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, tokens.flip(1).flatten())
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())

    if allocator == "gpubuf":
        reserved = gpubuf.hooks_stats()["device_reserved_peak"]
    else:
        reserved = torch.cuda.max_memory_reserved()
    return {
        "gpu": torch.cuda.get_device_name(),
        "losses": losses,
        "step_ms": 1e3 * statistics.mean(seconds[WARM_STEPS:]),
        "reserved_bytes": reserved,
    }


def compare(steps: int, repeats: int) -> int:
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in ALLOCATORS}
    for repeat in range(repeats):
        for name in ALLOCATORS:
            print(f"run {repeat + 1} of {repeats}: {name}", file=sys.stderr)
            command = [sys.executable, __file__, "--steps", str(steps), "--only", name]
            runs[name].append(json.loads(subprocess.check_output(command)))

    step_ms = {
        name: statistics.median(run["step_ms"] for run in runs[name]) for name in runs
    }
    reserved = {name: max(run["reserved_bytes"] for run in runs[name]) for name in runs}
    first = runs["stock"][0]
    print(f"{first['gpu']}, {steps} steps, medians of {repeats}")
    for name in ALLOCATORS:
        print(
            f"{name:8}{step_ms[name]:9.2f} ms a step{reserved[name] / 2**20:9.0f} MiB reserved"
            f"   last loss {runs[name][0]['losses'][-1]:.6f}"
        )
    verdicts = {
        "the losses match": all(
            run["losses"] == first["losses"] for run in runs["gpubuf"]
        ),
        "the step is no slower, within 2%": step_ms["gpubuf"]
        <= TIMING_NOISE * step_ms["stock"],
        "less memory is reserved": reserved["gpubuf"] < reserved["stock"],
    }
    for claim, holds in verdicts.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    return 0 if all(verdicts.values()) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50, help="training steps (50)")
    parser.add_argument(
        "--repeats", type=int, default=3, help="runs of each allocator (3)"
    )
    parser.add_argument("--only", choices=ALLOCATORS, help="one run, printed as JSON")
    options = parser.parse_args()
    if options.steps <= WARM_STEPS or options.repeats < 1:
        parser.error(f"--steps must be above {WARM_STEPS}, and --repeats above 0")
    if options.only:
        print(json.dumps(train(options.only, options.steps)))
        return 0
    if not (
        importlib.util.find_spec("torch")
        and importlib.import_module("torch").cuda.is_available()
    ):
        print("skipped: needs PyTorch and a GPU")
        return SKIPPED
    return compare(options.steps, options.repeats)


if __name__ == "__main__":
    sys.exit(main())
