"""Chains of large elementwise nodes run in strips, with NumPy's answers and no compiler."""

import random
from operator import methodcaller

import numpy as np
import pytest
from support import counting, peak_bytes

import lazyarr as la
from lazyarr.core import forget_calls, hooks, linked_loop
from lazyarr.devices import instruction_sets, precompiled

SHAPES = [(4097,), (70_001,), (130, 129), (1025, 65), (9000, 3), (3, 9000), (1, 5000, 1), (17, 19, 33), (65, 2, 1025)]
STEPS = [
    lambda xp, a, b: a + b,
    lambda xp, a, b: a * 3 - b,
    lambda xp, a, b: xp.where(a > b, a, 2 - b),
    lambda xp, a, b: xp.maximum(a, b) // 3,
    lambda xp, a, b: -abs(a),
    lambda xp, a, b: b * xp.signbit(a - 0.5),
    lambda xp, a, b: xp.roll(a, 5, -1) % 7,
    lambda xp, a, b: a.astype("f4").astype("i8") * (b != 0),
    lambda xp, a, b: (a * 1j + b).imag,
]


@pytest.fixture(autouse=True)
def never_planned(monkeypatch):
    monkeypatch.setattr(hooks, "start_cost", 1 << 60)
    monkeypatch.setattr(hooks, "compiling", None)


def operand(xp, shape, seed):
    """Of whole numbers, in one of the layouts that strips treat apart."""
    choice, rng = random.Random(seed).choice, np.random.default_rng(seed)
    dtype, axis = choice(["f8", "f8", "f4", "i4", "i8", "i2"]), choice(range(len(shape)))

    def made(shape):
        return xp.array(rng.integers(-9, 9, shape).astype(dtype))

    return choice(
        [
            lambda: made(shape),
            lambda: made(shape[::-1]).T,
            lambda: made([extent + 2 for extent in shape])[(slice(1, -1),) * len(shape)],
            lambda: made((*shape[:-1], 2 * shape[-1]))[..., ::-2],
            lambda: xp.broadcast_to(made((*shape[:axis], 1, *shape[axis + 1 :])), shape),
        ]
    )()


def chain(xp, shape, seed):
    rng = random.Random(seed)
    values = [operand(xp, shape, 10 * seed + number) for number in range(3)]
    for _ in range(rng.choice([1, 3, 8, 60])):
        values.append(rng.choice(STEPS)(xp, values[-1], rng.choice(values)) % 50)
    target = operand(xp, [extent + 1 for extent in shape], seed).astype(values[-1].dtype)
    window = (slice(1, None),) * len(shape)
    held = [rng.choice(values), *[target.copy()] * rng.randrange(2)]
    target[window] = values[-1] + target[rng.choice([window, (slice(-1),) * len(shape)])]
    return target, *held


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_random_chains_agree_with_numpy(shape, monkeypatch):
    for seed in range(25):
        monkeypatch.setenv("LAZYARR_NUM_THREADS", str(1 + seed % 3))
        forget_calls()
        with counting() as counts:
            got = list(map(np.array, chain(la, shape, seed)))
        for one, other in zip(got, chain(np, shape, seed), strict=True):
            np.testing.assert_array_equal(one, other, strict=True, err_msg=f"seed {seed}")
        assert counts.unfused_steps and not counts.kernels_compiled


@pytest.mark.parametrize("letter", "ilq")
def test_an_integer_by_either_of_its_letters_needs_no_compiler(letter):
    """Two of these are one dtype: the last two on Linux, and the first two on Windows."""
    a, b = np.arange(5000, dtype=letter), np.arange(5000, dtype="l")
    with counting() as counts:
        got = np.array((la.array(a) ^ la.array(b) >> 1) - la.array(a))
    np.testing.assert_array_equal(got, (a ^ b >> 1) - a, strict=True)
    assert counts.unfused_steps and not counts.kernels_compiled


@pytest.mark.parametrize("width", [65, 66, 129, 257])
def test_a_last_column_beside_a_transposed_operand(width):
    def work(xp):
        x, line = xp.array(np.ones((width, width))), xp.array(np.arange(64.0 * 200 + width))
        windows = xp.lib.stride_tricks.sliding_window_view(line, width)[::64]
        return xp.isfinite(x + x.T), windows.astype("f4") + xp.array(np.zeros(windows.shape[::-1])).T

    for got, wanted in zip(work(la), work(np), strict=True):
        np.testing.assert_array_equal(np.array(got), wanted, strict=True)


def test_only_the_result_takes_memory():
    x = la.array(np.arange(200_000.0))
    y = (x + 1) * (x - 2) + la.sqrt(x) * (x / 4)
    assert x.nbytes < peak_bytes(lambda: y[7]) < 1.2 * x.nbytes
    assert y[4] == 12


def test_a_write_that_reads_only_its_own_places_takes_none():
    x, other = la.array(np.ones((500, 500))), la.array(np.full((500, 500), 3.0))
    x[1:-1, 1:] = x[1:-1, 1:] * other[2:, :-1] + other[:-2, 1:]
    assert peak_bytes(lambda: x[7, 7]) < x.nbytes / 10
    assert (x[0, 7], x[7, 0], x[7, 7]) == (1, 1, 6)


@pytest.mark.parametrize("source", "?bBhHiIlLfdFD")
def test_casts_agree_with_numpy(source):
    data = np.random.default_rng(0).uniform(-(source.islower() or source in "FD") * 120, 120, 5003).astype(source)
    data = data * data[::-1] * (0.01 + 0.02j) if source in "FD" else data
    for target in "FD" if source in "FD" else "?bhilfdFD":
        np.testing.assert_array_equal(np.array(la.array(data).astype(target)), data.astype(target), strict=True)


def test_the_maths_functions_need_no_compiler(python):
    script = """
        import sys
        x = la.linspace(1, 2, 10_000)
        y = la.exp(x) + la.sin(x.astype("f4")) + x**x + abs(la.exp(1j * x) * (x + 1j))
        wanted = np.exp(2) + np.sin(np.float32(2)) + 4 + np.sqrt(5)
        print(np.isclose(y[-1], wanted), "llvmlite" in sys.modules)
    """
    assert python(script).communicate() == ("True False\n", "")


@pytest.mark.long
@pytest.mark.parametrize("instruction_set", instruction_sets.usable(), ids=lambda each: each.name)
def test_each_precompiled_loop_has_a_kernels_bits(instruction_set, monkeypatch):
    monkeypatch.setattr(instruction_sets, "usable", lambda: [instruction_set])
    rng, differing = np.random.default_rng(0), []
    for signature in precompiled.signatures():
        assert linked_loop(signature.symbol(instruction_set.name))
        name, operands = signature.op.name, []
        for dtype, varies in zip(signature.operands, signature.varying, strict=True):
            data = 9 * rng.standard_normal(5003) + (1j * rng.standard_normal(5003) if dtype.kind == "c" else 0)
            data = data > 0 if dtype.kind == "b" else data.astype("i8" if dtype.kind == "u" else dtype).astype(dtype)
            operands.append(la.array(data) if varies else data[0])
        others = {
            "cube": lambda x: x**3,
            "fourth_power": lambda x: x**4,
            "cast": methodcaller("astype", signature.result),
            "maximum_or_second": lambda a, b: la.clip(a, b, np.inf),
            "minimum_or_second": lambda a, b: la.clip(a, -np.inf, b),
        }
        function = others.get(name) or getattr(la, name, None) or getattr(la.nn, name)
        if not np.array_equal(np.array(function(*operands)), function(*operands).numpy(), equal_nan=True):
            differing.append(signature)
    assert not differing
