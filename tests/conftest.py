import os
import signal
import subprocess
import sys
import textwrap

os.environ["LAZYARR_CHECK_PLANS"] = "1"  # before lazyarr is imported, and for child processes too

import pytest
from hardware import device_named, forget_schedules

import lazyarr as la
from lazyarr.core import forget_calls
from lazyarr.runtime import summaries

pytest_plugins = ["object_store"]

# How a test's work is run: by compiled kernels, by the reference device, or as a user's would be.
MODES = {
    "compiled": ("always", "cpu"),
    "reference": ("auto", "numpy"),
    "default": ("auto", "cpu"),
    "opencl": ("always", "opencl"),
    "gpu-shape": ("always", "gpu-shape"),
    "plug-in": ("always", "grid"),
}
SLOW_TO_BUILD = "opencl", "gpu-shape"
# PoCL is slow to build the GPU's shape, so for most tests that shape is left to test_oclgrind.py.
FIXTURES = {
    "any_mode": ["compiled", "reference", "default", "opencl", "plug-in"],
    "any_kernels": ["compiled", "opencl"],
    "either_shape": ["opencl", "gpu-shape"],
}


def pytest_generate_tests(metafunc):
    """A test runs in the default mode, unless it is marked or takes a fixture that says otherwise."""
    chosen, marker = FIXTURES.keys() & set(metafunc.fixturenames), metafunc.definition.get_closest_marker
    if marker("also_kernels") and not (chosen or marker("kernels") or "default_mode" in metafunc.fixturenames):
        metafunc.parametrize("settings", ["default", "compiled"], indirect=True)
    for fixture in chosen:
        is_simulated = not metafunc.definition.get_closest_marker("large")
        modes = dict.fromkeys([*FIXTURES[fixture], *([] if is_simulated else ["gpu-shape"])])
        marks = dict.fromkeys(SLOW_TO_BUILD, pytest.mark.long)
        metafunc.parametrize(fixture, [pytest.param(mode, marks=marks.get(mode, ())) for mode in modes], indirect=True)


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def settings(request, monkeypatch, kernel_cache):
    mode = getattr(request, "param", "compiled" if request.node.get_closest_marker("kernels") else "default")
    monkeypatch.setenv("LAZYARR_CACHE_DIR", str(kernel_cache))
    monkeypatch.setenv("LAZYARR_JIT", MODES[mode][0])
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "2")
    monkeypatch.delenv("LAZYARR_DEVICE", raising=False)
    forget_calls()  # or the cases of one test would be a loop
    summaries.forget()  # or those of an earlier test would join its plans
    forget_schedules()  # which an earlier test may have made under other limits


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A process in the background begins by ignoring it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def in_mode(request, monkeypatch, settings):
    jit, device = MODES[request.param]
    monkeypatch.setenv("LAZYARR_JIT", jit)
    with la.use_device(device_named(device)):
        yield request.param


any_mode, any_kernels, either_shape = (pytest.fixture(name=name)(in_mode) for name in FIXTURES)


@pytest.fixture
def default_mode(monkeypatch, settings):
    monkeypatch.delenv("LAZYARR_JIT")


@pytest.fixture
def python(tmp_path):
    """Start a script in a new process, with a kernel cache of the test's own."""

    def start(script, prelude="import numpy as np, lazyarr as la\n", **environment):
        return subprocess.Popen(
            [sys.executable, "-c", prelude + textwrap.dedent(script)],
            env=os.environ | {"LAZYARR_CACHE_DIR": str(tmp_path / "cache")} | environment,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start
