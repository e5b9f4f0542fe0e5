"""`python -m gpubuf convert` on what PyTorch really writes. tests/interop has the bad files."""

import csv
import gc

import pytest
import torch
from gpubuf._convert.command import main
from torch.cuda import memory
from torch.profiler import ProfilerActivity, profile, record_function

MIB = 1 << 20


@pytest.fixture
def peaks(tmp_path):
    """Converts a file, and gives the most bytes that are live on each device."""

    def convert(path):
        assert main([str(path), str(tmp_path / "trace.csv")]) == 0
        live, most = {}, {}
        for row in csv.DictReader((tmp_path / "trace.csv").read_text().splitlines()):
            device, size = int(row["Device"]), int(row["Size"])
            blocks = live.setdefault(device, {})
            if row["Action"] == "allocate":
                assert blocks.setdefault(row["Pointer"], row) is row
            elif row["Action"] == "free":
                del blocks[row["Pointer"]]
            total = sum(int(block["Size"]) for block in blocks.values())
            most[device] = max(most.get(device, 0), total if size else 0)
        return most

    gc.collect()
    return convert


def take(mib, device=0):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=f"cuda:{device}")


def work(devices):
    """Its peak is 7 MiB on each device, at the very end."""
    for device in devices:
        for _ in range(5):
            take(2, device)
        with torch.cuda.stream(torch.cuda.Stream(device)):
            first = take(3, device)
            take(4, device)
        del first


def requested(device):
    return torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)


@pytest.mark.parametrize(
    "devices", [[0], pytest.param([0, 1], marks=pytest.mark.devices(2))]
)
@pytest.mark.parametrize("max_entries", [10_000, 4])
def test_a_snapshot(tmp_path, peaks, devices, max_entries):
    older = take(1)
    expected = {device: requested(device) + 7 * MIB for device in devices}
    memory._record_memory_history(
        max_entries=max_entries, stacks="python", clear_history=True
    )
    try:
        work(devices)
        memory._dump_snapshot(str(tmp_path / "snapshot.pickle"))
    finally:
        memory._record_memory_history(enabled=None)
    assert peaks(tmp_path / "snapshot.pickle").items() >= expected.items()
    del older


def test_a_snapshot_with_no_history(tmp_path, capsys):
    memory._record_memory_history(enabled=None, clear_history=True)
    memory._dump_snapshot(str(tmp_path / "snapshot.pickle"))
    assert main([str(tmp_path / "snapshot.pickle")]) == 1
    assert "_record_memory_history()" in capsys.readouterr().err


@pytest.mark.devices(2)
@pytest.mark.parametrize("name", ["profile.json", "profile.json.gz"])
def test_a_profile(tmp_path, peaks, name):
    older, freed_within = take(1), take(1)
    expected = {d: torch.cuda.memory_allocated(d) + 7 * MIB for d in (0, 1)}
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        with record_function('a "step"\tof C:\\my\\model\n'):
            torch.ones(1000)
            work([0, 1])
        del freed_within
    recording.export_chrome_trace(str(tmp_path / name))
    assert peaks(tmp_path / name) == expected
    del older


@pytest.mark.gpubuf_only
def test_profiles_without_the_gpu_or_without_memory(tmp_path, peaks, capsys):
    for profile_memory in (True, False):
        with profile(
            activities=[ProfilerActivity.CPU], profile_memory=profile_memory
        ) as recording:
            torch.empty(MIB, dtype=torch.uint8)
        recording.export_chrome_trace(str(tmp_path / f"{profile_memory}.json"))
    assert peaks(tmp_path / "True.json") == {0: MIB}
    assert "the CPU's are converted" in capsys.readouterr().err
    assert main([str(tmp_path / "False.json")]) == 1
    assert "profile_memory=True" in capsys.readouterr().err
