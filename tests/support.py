"""Comparisons with NumPy, and counts of what ran."""

import shutil
import sys
import tracemalloc
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hardware import missing

import lazyarr as la

ROOT = Path(__file__).parents[1]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float32", "float64"]
COMPLEXES = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes of files")


@contextmanager
def soft_limit(name, most):
    """On one of the process's resources, which the system itself then enforces."""
    resource = pytest.importorskip("resource")
    kind = getattr(resource, name)
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def real_strides(x):
    """The strides that mean something: those of axes with several elements."""
    return [stride for stride, extent in zip(x.strides, x.shape, strict=True) if extent > 1 and x.size]


def assert_same(got, want, rtol=0.0, context=""):
    """The same shape, dtype and values; without a tolerance, the same signs of zero too."""
    assert isinstance(got, la.Array | np.generic if np.ndim(want) == 0 else la.Array), context
    got, want = got.numpy() if isinstance(got, la.Array) else np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), context
    if rtol:
        np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol, err_msg=context)
        return
    np.testing.assert_array_equal(got, want, err_msg=context)
    if want.dtype.kind in "fc":
        for mine, theirs in [(got.real, want.real), (got.imag, want.imag)]:
            np.testing.assert_array_equal(mine, theirs, err_msg=context)
            np.testing.assert_array_equal(np.signbit(mine) & (mine == 0), np.signbit(theirs) & (theirs == 0), context)


def check(function, *arrays, rtol=0.0):
    """Run `function(xp, *arrays)` on NumPy and on lazyarr, and compare results, strides and arguments."""
    lazy = [la.array(array) for array in arrays]
    eager = [np.array(array) for array in arrays]
    with np.errstate(all="ignore"):
        want = function(np, *eager)
    got = function(la, *lazy)
    pairs = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
    for mine, theirs in pairs:
        assert_same(mine, theirs, rtol)
        assert real_strides(mine) == real_strides(theirs)
    for mine, theirs in zip(lazy, eager, strict=True):
        assert_same(mine, theirs, rtol)


def sample(shape, dtype="float64", seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    return _drawn(partial(np.random.default_rng(seed).integers, -9, 10, shape), dtype)


def normal(shape, dtype="float64", seed=0):
    return _drawn(partial(np.random.default_rng(seed).standard_normal, shape), dtype)


def from_vast_source(data):
    """The data as a part of a source that is too large to hold, so that its errors come when it is evaluated."""
    return la.from_array(np.broadcast_to(data, (1 << 29, *np.shape(data))))[0]


def _drawn(draw, dtype):
    return np.asarray(draw() + 1j * draw() if np.dtype(dtype).kind == "c" else draw()).astype(dtype)


@contextmanager
def counting():
    """Yields an object that holds, after the block, how far each of `la.stats()` moved."""
    moved, before = SimpleNamespace(), asdict(la.stats())
    yield moved
    vars(moved).update({name: value - before[name] for name, value in asdict(la.stats()).items()})


def kinds(*arrays):
    return [step.kind for step in la.plan(*arrays).steps]


def output_of(process, timeout=120):
    out, errors = process.communicate(timeout=timeout)
    assert process.returncode == 0, errors
    assert not errors
    return out.split()


AWKWARD_TEXT = ['say "hi"', "back\\slash\\N\\", "{a|b} $x$", "</script><script>x()", "&lt; & &#65;", "Größe 变量 Ж"]


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def layout_by(name, monkeypatch):
    program("dot") if name == "dot" else monkeypatch.setenv("PATH", "")


def peak_bytes(function):
    """NumPy reports its allocations to tracemalloc, and the pool's blocks come from NumPy."""
    la.devices.empty_pool()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
