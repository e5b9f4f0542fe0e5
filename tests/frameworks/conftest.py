"""One run of these tests, under one allocator. compare.py makes the runs, and compares them.

All the tests share a process, since a framework takes seconds to import. So a test leaves nothing
behind, and a test module does not use CUDA while it is being imported.
"""

import ctypes
import gc
import importlib.util
import json
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import gpubuf
import pytest
import standin as controls

OBSERVED = {}

# The driver reads these at its first call.
os.environ.setdefault("GPUBUF_STANDIN_DEVICES", "2")
os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("USE_HUB_KERNELS", "0")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# Results on the CPU are compared bit for bit, and MKL may otherwise round by alignment.
os.environ.setdefault("MKL_CBWR", "COMPATIBLE")


def pytest_addoption(parser):
    parser.addoption(
        "--allocator", choices=["stock", "gpubuf", "pluggable"], default="gpubuf"
    )
    parser.addoption("--observed", type=Path, help="a JSON file to write")


def pytest_ignore_collect(collection_path, config):
    """Skips the import of what this run has no use for, or this machine lacks."""
    name = collection_path.name
    if not name.startswith("test_"):
        return None
    if config.getoption("allocator") == "pluggable" and "torch" not in name:
        return True
    imported = re.findall(
        r"^import (cupy|torch)\b", collection_path.read_text(), re.MULTILINE
    )
    return None if all(map(importlib.util.find_spec, imported)) else True


def pytest_collection_modifyitems(config, items):
    allocator = config.getoption("allocator")
    if allocator == "stock":
        items[:] = [
            each for each in items if not each.get_closest_marker("gpubuf_only")
        ]
    elif allocator == "pluggable":
        items[:] = [each for each in items if each.get_closest_marker("pluggable")]


def install_without_a_compiler():
    with (
        tempfile.TemporaryDirectory() as empty_cache,
        mock.patch.dict(os.environ, CXX="absent", TORCH_EXTENSIONS_DIR=empty_cache),
        pytest.warns(RuntimeWarning, match="needs a C.. compiler.*loses") as warned,
    ):
        gpubuf.install_torch_allocator()
    assert len(warned) == 1


def pytest_collection_finish(session):
    """Installs the allocator in whichever frameworks the test modules have imported."""
    allocator = session.config.getoption("allocator")
    if allocator == "pluggable" and session.items:
        install_without_a_compiler()
    if allocator == "gpubuf" and "torch" in sys.modules:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "gpubuf cannot compile")
            gpubuf.install_torch_allocator()
    if allocator == "gpubuf" and "cupy" in sys.modules:
        gpubuf.install_cupy_allocator()
    gc.freeze()  # Or each collection would walk through all that the frameworks define.


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("devices"):
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        assert driver.cuInit(0) == 0 == driver.cuDeviceGetCount(ctypes.byref(count))
        if count.value < marker.args[0]:
            pytest.skip(f"needs {marker.args[0]} GPUs")


def pytest_sessionfinish(session):
    if path := session.config.getoption("observed"):
        path.write_text(json.dumps(OBSERVED, indent=1))


@pytest.fixture(autouse=True)
def empty_caches(request):
    """A test of PyTorch's allocator starts and ends with nothing cached."""
    if not request.module.__name__.startswith("test_torch_"):
        yield
        return
    from torch_support import settle

    settle()
    yield
    settle()


@pytest.fixture
def allocator(request):
    """Whose allocator this run uses: "stock", "gpubuf" or "pluggable"."""
    return request.config.getoption("allocator")


@pytest.fixture
def same(request):
    """same(name=value, ...): each value must be the same under every allocator. Values are JSON."""
    observed = OBSERVED.setdefault(request.node.nodeid, {})

    def observe(**values):
        assert not observed.keys() & values.keys(), "each name is used once in a test"
        observed.update(json.loads(json.dumps(values)))

    return observe


@pytest.fixture
def standin():
    """The stand-in's controls, with the counters at zero. On a GPU the test is skipped."""
    found = controls.find()
    if found is None:
        pytest.skip("needs the stand-in driver")
    found.reset_counters()
    return found


@pytest.fixture
def kernels_run():
    """False on the stand-in, where only copies and memsets give bytes that can be checked."""
    return controls.find() is None
