"""The quick, seeded part of `make fuzz`."""

import pytest
from programs.settings import conditions
from programs.twins import replay
from support import counting

from lazyarr.devices import instruction_sets
from lazyarr.devices.cpu import jit

pytestmark = pytest.mark.kernels

# The smallest form of each fault that `make fuzz` has found.
FOUND = {
    "astype of a scalar": "x = xp.sum(xp.ones(3)); y = xp.astype(x, 'int8')",
    "astype of a 0-d array": "x = xp.array(2.0); y = xp.astype(x, 'int8')",
    "a scalar rearranged": "x = xp.sum(xp.ones(3)); y = xp.moveaxis(xp.squeeze(x.transpose([]).reshape(())), [], [])",
    "the size of a complex scalar": "x = xp.sum(xp.array([-106 - 415j], 'complex64')); y = abs(x)",
    "a boolean scalar squared": "x = xp.any(xp.ones(3)); y = x ** 2",
    "the order of an empty array": "x = xp.array(data(1, (0, 5, 3), 'int8'), order='F'); y = xp.all(x, 0)",
    "the order of an index array": "x = xp.array(data(1, (4, 4), 'int64'), order='F'); y = xp.arange(9)[x]",
    "the order of three index arrays": "x = xp.ones((2, 2, 2)); i = xp.arange(2); "
    "y = x[i[:, None], i, xp.array([[0, 1], [1, 0]]).T]",
    "the order of writes to one element": "x = xp.array(data(27, (3, 5), 'int32'), order='F'); "
    "y = x - xp.max(x, axis=1, keepdims=True); y[y % 3, y % 5] += x",
    "the order of a clipped broadcast": "x = xp.array(data(1, (5, 7), 'bool'), order='F'); "
    "y = xp.clip(xp.broadcast_to(x, (8, 5, 7)), 1, 3)",
    "the order of a copy of a broadcast": "x = xp.ones((5, 1)); y = xp.nan_to_num(xp.broadcast_to(x, (4, 5, 1)))",
    "a false alarm of the checker": "x = xp.array(data(1, (7, 37, 16, 4), 'int64')); x[3:, 1:, 1:-1] += 1; y = -x",
    "an empty broadcast as another dtype": "x = xp.broadcast_to(xp.ones(1), (1, 0)); y = x.view('int16'); "
    "y = xp.array(y.flags.writeable)",
    "the first of two mistakes": "x = streamed(data(1, (2,), 'uint32')); y = xp.broadcast_to(x, (4, 2)); y *= -1",
    "a 0-d array padded in pieces": "x = xp.array(data(1, (37,), 'int64')).sum(keepdims=True)[None]; "
    "y = xp.pad(x, [[1, 2], [3, 4]]).max(); limited(y, 0.6)",
}


@pytest.mark.parametrize("fault", FOUND)
def test_a_fault_that_was_found_stays_mended(fault, any_mode):
    lines = [*FOUND[fault].split("; "), "compare('x y')"]
    assert replay(lines).lines == lines


@pytest.mark.parametrize("small_limits", [False, True])
@pytest.mark.parametrize(
    ("setting", "count"),
    [
        ("cpu", 30),
        pytest.param("cpu", 80, marks=pytest.mark.long),
        pytest.param("numpy", 150, marks=pytest.mark.slow),
        ("default", 100),
        ("unfused", 60),
        pytest.param("opencl", 8, marks=pytest.mark.long),
        pytest.param("gpu-shape", 3, marks=pytest.mark.long),
        pytest.param("opencl-vectors", 3, marks=pytest.mark.long),
        pytest.param("grid", 50, marks=pytest.mark.slow),
    ],
)
def test_random_programs_agree_with_numpy(setting, count, small_limits):
    with conditions(setting, small_limits) as run, counting() as counts:
        for seed in range(count):
            run(seed + 1000 * small_limits)
    ran = {"numpy": counts.host_steps, "unfused": counts.unfused_steps}.get(setting, counts.kernels_launched)
    assert ran > count or setting == "default"


@pytest.mark.parametrize("register_bytes", [16, 32, 64])
@pytest.mark.long
def test_kernels_for_registers_of_any_width_agree_with_numpy(register_bytes, monkeypatch):
    instructions = instruction_sets.best()._replace(register_bytes=register_bytes)
    monkeypatch.setattr(instruction_sets, "best", lambda: instructions)
    monkeypatch.setattr(jit, "_loaded", type(jit._loaded)())
    with conditions("cpu", small_limits=False) as run:
        for seed in range(15):
            run(seed)
    assert len(jit._loaded) > 15
