import os
import subprocess
import sys
import textwrap

import pytest

import lazyarr as la

# How a test's work is run: by compiled kernels, by the reference device, or as a user's would be.
MODES = {"compiled": ("always", "cpu"), "reference": ("auto", "numpy"), "default": ("auto", "cpu")}


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def settings(monkeypatch, kernel_cache):
    monkeypatch.setenv("LAZYARR_CACHE_DIR", str(kernel_cache))
    monkeypatch.setenv("LAZYARR_JIT", "always")
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "2")
    monkeypatch.delenv("LAZYARR_DEVICE", raising=False)


@pytest.fixture(params=MODES)
def any_mode(request, monkeypatch, settings):
    jit, device = MODES[request.param]
    monkeypatch.setenv("LAZYARR_JIT", jit)
    with la.use_device(device):
        yield request.param


@pytest.fixture
def default_mode(monkeypatch, settings):
    monkeypatch.delenv("LAZYARR_JIT")


@pytest.fixture
def python(tmp_path):
    """Start a script in a new process, with a kernel cache of the test's own."""

    def start(script, **environment):
        prelude = "import numpy as np, lazyarr as la\n"
        return subprocess.Popen(
            [sys.executable, "-c", prelude + textwrap.dedent(script)],
            env=os.environ | {"LAZYARR_CACHE_DIR": str(tmp_path / "cache")} | environment,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start
