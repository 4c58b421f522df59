import os
from random import Random

import pytest
from hardware import device_named
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from programs import Program, shrink_limits
from support import counting

import lazyarr as la
from lazyarr.devices.cpu import jit


@pytest.mark.parametrize("small_limits", [False, True])
@pytest.mark.parametrize(
    ("device", "examples"),
    [("cpu", 150), ("numpy", 300), ("opencl", 20), ("gpu-shape", 6), ("opencl-vectors", 6), ("grid", 100)],
)
def test_random_programs_agree_with_numpy(device, examples, small_limits, monkeypatch):
    device = device_named(device)
    examples = int(os.environ.get("EXAMPLES", examples))
    if small_limits:
        shrink_limits(monkeypatch, device)

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True), st.integers(10, 40))
    def run(random, steps):
        Program(random).run(steps)

    with la.use_device(device), counting() as counts:
        run()
    assert counts.host_steps > examples if device == "numpy" else counts.kernels_launched > examples


@pytest.mark.parametrize("register_bytes", [16, 32, 64])
def test_kernels_for_registers_of_any_width_agree_with_numpy(register_bytes, monkeypatch):
    monkeypatch.setattr(jit, "register_bytes", lambda: register_bytes)
    monkeypatch.setattr(jit, "_loaded", type(jit._loaded)())
    for seed in range(15):
        Program(Random(seed)).run(30)
    assert len(jit._loaded) > 15


def test_random_programs_with_hot_arrays_agree_with_numpy(default_mode):
    for seed in range(int(os.environ.get("EXAMPLES", 400))):
        Program(Random(seed), loops=True).run(40)
