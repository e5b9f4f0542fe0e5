"""Compiling and caching the allocator. compare.py's last run is the fallback's test."""

import shutil
from pathlib import Path

import gpubuf
import pytest
import torch
from gpubuf import _torch_allocator, _torch_build

pytestmark = pytest.mark.gpubuf_only


@pytest.fixture
def compiled():
    """The file that this process compiled, or found."""
    return Path(_torch_build.load_allocator(torch)._name)


@pytest.fixture
def cache(compiled, tmp_path, monkeypatch):
    folder = tmp_path / "a cache"
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(folder))
    return folder / "gpubuf"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Makes a shell script the compiler. Its last argument, $out, is the file to write."""

    def choose(script):
        path = tmp_path / "compiler"
        path.write_text(f"#!/bin/sh\nfor out; do :; done\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CXX", f"{path} --an-option")

    return choose


@pytest.mark.pluggable
def test_a_second_call_does_nothing(allocator, recwarn):
    gpubuf.install_torch_allocator()
    assert torch.cuda.get_allocator_backend() == allocator and not recwarn


def test_a_copied_cache_needs_no_compiler(compiled, cache, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(_torch_build.BuildError, match=r"\$CXX, no-such-compiler"):
        _torch_build.load_allocator(torch)
    shutil.copy(compiled, cache)
    assert _torch_build.load_allocator(torch).gpubuf_torch_install


def test_another_pytorch_is_compiled_for_anew(compiled, cache, compiler, monkeypatch):
    compiler(f"cp '{compiled}' \"$out\"")
    _torch_build.load_allocator(torch)
    monkeypatch.setattr(torch.version, "git_version", "another")
    _torch_build.load_allocator(torch)
    assert len(list(cache.glob("*.so"))) == 2


def test_a_damaged_file_is_compiled_again(compiled, cache, compiler):
    compiler(f"cp '{compiled}' \"$out\"")
    cache.mkdir(parents=True)
    (cache / compiled.name).write_bytes(b"")
    assert _torch_build.load_allocator(torch).gpubuf_torch_install


def test_a_cache_that_cannot_be_written_is_done_without(compiled, cache, compiler):
    compiler(f"cp '{compiled}' \"$out\"")
    cache.parent.write_text("a file where the folder should be")
    assert _torch_build.load_allocator(torch).gpubuf_torch_install


def test_a_failure_names_the_first_error_and_leaves_only_a_log(cache, compiler):
    compiler("echo half >\"$out\"; printf 'note\\nx.h: error: no \\377\\n' >&2; exit 1")
    with pytest.raises(_torch_build.BuildError, match=r"x\.h: error: no .*\.log"):
        _torch_build.load_allocator(torch)
    assert sorted(each.suffix for each in cache.iterdir()) == ["", ".log"]


@pytest.mark.parametrize(
    "owner, name, value, cause",
    [
        (torch.version, "cuda", None, "without CUDA"),
        (torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync", "ALLOC_CONF"),
    ],
)
def test_what_cannot_be_replaced_is_named(monkeypatch, owner, name, value, cause):
    monkeypatch.setattr(_torch_allocator, "_installed", False)
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(gpubuf.Error, match=cause):
        gpubuf.install_torch_allocator()
