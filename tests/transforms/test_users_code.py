"""`vectorize`, and `errstate` asking for errors."""

import collections
import enum
import math
import random
import sys

import numba
import numpy
import pytest
from hardware import device_named
from support import assert_same, check, counting, kinds, normal, sample

import lazyarr as la
import lazyarr as np
from lazyarr.devices.cpu import jit

pytestmark = pytest.mark.also_kernels

Mode, Table = enum.Enum("Mode", "ON OFF"), collections.namedtuple("Table", "row")
GAIN, MODE, TABLE = 2.0, Mode.ON, Table(numpy.zeros(3000))


def soft_step(x, width=0.5):
    if x < -width:
        return 0.0
    return 1.0 if x > width else 0.5 + math.sin(x) / (2 * math.sin(width))


def collatz(n):
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@numba.njit
def jitted(x, y):
    return math.hypot(x, y) if x > y else math.gamma(abs(y) + 1)


def with_a_helper(x):
    return np.exp(-soft_step(x)) * np.pi * GAIN


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize(
    ("function", "operands"),
    [
        (soft_step, [normal((7, 11))]),
        (soft_step, [normal((7, 11)).T, abs(normal(7)) + 0.1]),
        (collatz, [numpy.arange(1, 38)]),
        (jitted, [normal(50), sample(50, "int32")]),
        (with_a_helper, [normal(50)]),
        (math.erf, [normal(50)]),
        (lambda z, flag: z * z + 1j if flag else 1j / z, [normal(21, "complex128"), normal(21) > 0]),
        (lambda x: x > 0.5, [normal(50)]),
        (lambda x: x * 2.0 + 1, [normal(50, "float32")]),
        (lambda n: n * n // 100, [sample(50, "int16")]),
    ],
)
def test_a_scalar_function_fuses_with_what_is_around_it(function, operands):
    def program(xp, x, *others):
        y = xp.vectorize(function)(x[::-1] * 1, *others)
        return xp.ascontiguousarray(y) * 1, y.sum()

    assert kinds(la.vectorize(function)(la.array(operands[0]) * 1, *operands[1:]) * 2) == ["kernel"]
    with counting() as counts:
        la.eval(program(la, *map(la.array, operands)))
    assert counts.kernels_launched
    assert not counts.host_steps
    check(program, *operands, rtol=1e-6 if operands[0].dtype == "float32" else 1e-13)


@pytest.mark.kernels
def test_it_is_inlined():
    (step,) = la.plan(la.vectorize(lambda x: x * 12345.5 if x > 0 else 0.0)(la.arange(99.0))).steps
    (users,) = [value.users for value in step.work.kernel.values if getattr(value, "users", None)]
    assert users.symbol.encode() not in jit.machine_code(jit.source(step.work.kernel), [users])


def test_numpys_options():
    def program(xp, x):
        @xp.vectorize(otypes=["float32"], excluded={"width"})
        def stepped(x, width):
            return soft_step(x, width)

        return stepped(x, width=2), *xp.vectorize(lambda a, b=3: (a // b, a > b))(x), xp.vectorize(abs)(x[0])

    with counting() as counts:
        check(program, normal(40) * 9, rtol=1e-6)
    assert not counts.host_steps


@pytest.mark.slow
def test_globals_and_closures_are_as_they_were_at_the_call(monkeypatch, any_mode):
    x, results = la.array(sample(9)), []
    for offset in range(6):
        monkeypatch.setattr(sys.modules[__name__], "GAIN", offset * 10.0)
        results.append(la.vectorize(lambda x: x * GAIN + offset)(x))  # noqa: B023
    for offset, result in enumerate(results):
        assert_same(result, sample(9) * offset * 10.0 + offset)


@pytest.mark.kernels
def test_a_function_is_compiled_once():
    x = la.array(normal(50))
    for turn in range(8):
        with counting() as counts:
            la.vectorize(lambda x: x * GAIN - 17)(x).eval()
        assert (counts.kernels_compiled, counts.host_steps) == (not turn, 0)


@pytest.mark.slow
def test_other_kinds_of_global_are_watched_too(monkeypatch):
    def check_all():
        for function in (lambda v: v + TABLE.row[1500], lambda v: v if MODE == Mode.ON else -v, lambda v: math.exp2(v)):
            check(lambda xp, x, f=function: xp.vectorize(f)(x), sample(9), rtol=1e-14)

    check_all()
    monkeypatch.setitem(globals(), "TABLE", Table(numpy.eye(1, 3000, 1500)[0]))
    monkeypatch.setitem(globals(), "MODE", Mode.OFF)
    monkeypatch.setattr(math, "exp2", math.cos)
    check_all()


def factorial(n):
    return 1.0 if n < 1 else n * factorial(n - 1)


def guarded_root(x):
    try:
        return math.sqrt(x)
    except Exception:
        return -1.0


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *[
            (factorial, float),
            (guarded_root, float),
            (lambda v: round(v / 200, 2), float),
            (lambda v: 2 ** -int(v), int),
        ],
        *[(lambda v: v if v < 5 else 100_000, "int16"), (lambda v: v + v, bool), (lambda v: v + 1, "uint64")],
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_where_numba_would_differ_the_answer_is_pythons(function, dtype):
    data = numpy.arange(9, -3 if dtype is float else 0, -1).astype(dtype)
    check(lambda xp, x: xp.vectorize(function, otypes=[float] if dtype is int else None)(x), data)


def counter():
    calls = 0

    def count(x):
        nonlocal calls
        calls += 1
        return calls

    return count


def seeded():
    random.seed(0)
    return lambda x: x + random.random()


@pytest.mark.kernels
@pytest.mark.parametrize(
    "made",
    [counter, seeded, lambda: {-1.0: 5, 1.0: 6}.get, lambda: lambda x: f"{x}!", lambda: lambda x: len(repr([x]))],
)
def test_what_numba_cannot_compile_is_a_host_step(made):
    data = numpy.sign(normal(9))
    with counting() as counts:
        got = la.vectorize(made())(la.array(data))
    assert counts.host_steps == 1
    numpy.testing.assert_array_equal(numpy.asarray(got), numpy.vectorize(made())(data), strict=True)


@pytest.mark.kernels
def test_on_opencl_it_is_a_lazy_host_step():
    def leaky(x):
        return x if x > 0 else 0.1 * x

    y = la.vectorize(leaky)(la.array(normal(50), device=device_named("opencl")) * 2) + 1
    assert kinds(y).count("host") == 1
    assert_same(y, numpy.vectorize(leaky)(normal(50) * 2) + 1)


def test_tiny_work_compiles_nothing(default_mode):
    with counting() as counts:
        check(lambda xp, x: xp.vectorize(soft_step)(x + 1), normal(9))
    assert counts.kernels_compiled == counts.host_steps == 0


def test_a_function_is_compiled_once_its_work_repays_that(default_mode):
    x, steps = la.arange(1 << 19) * 0.5, []
    for gain in (3.0, 3.0, 3.0, 3.0, 3.0, 4.0, 3.0):
        with counting() as counts:
            assert_same(la.vectorize(lambda v: v * gain - 0.25)(x), x.numpy() * gain - 0.25)  # noqa: B023
        steps.append(counts.host_steps)
    assert steps == [1, 1, 1, 0, 0, 1, 0]


def test_an_error_in_the_function_comes_at_its_line(any_mode):
    def checked(x):
        if x > 7000:
            raise ValueError("too large")
        return 1 / x

    x = la.arange(1.0, 9000)
    with pytest.raises(ValueError, match=r"^too large$"):
        la.vectorize(checked)(x)
    with pytest.raises(ZeroDivisionError):
        la.vectorize(checked)(x[:5000] - 77)
    assert x.sum() == 8999 * 9000 / 2


@pytest.mark.parametrize(
    ("mode", "line"),
    [
        ("invalid", "np.sqrt(x - 2)"),
        ("invalid", "x * np.inf"),
        ("invalid", "x /= x"),
        ("invalid", "np.full(3, np.nan).astype(int)"),
        ("invalid", "x[:0].mean()"),
        ("divide", "1 / x"),
        ("divide", "np.log(x)"),
        ("divide", "x[1:2] / x[0]"),
        ("divide", "x.astype(int) // 0"),
        ("over", "np.exp(x)"),
        ("over", "x.astype('int8').max() * 2"),
        ("over", "x.prod(where=x > 0)"),
        ("over", "(x + 1e300) @ (x + 1e300)"),
        ("over", "(x * 1e300).astype('float32')"),
    ],
)
@pytest.mark.filterwarnings("ignore:Mean of empty")
def test_errstate_raises_at_the_line_that_makes_the_first_bad_value(mode, line, default_mode):
    code = compile(f"y = x + 1\n{line}\ny = y * 2", "job.py", "exec")
    for xp in (numpy, la):
        with xp.errstate(all="ignore", **{mode: "raise"}), pytest.raises(FloatingPointError) as caught:
            exec(code, {"np": xp, "x": xp.arange(5000.0)})
    assert "job.py:2" in str(caught.value)


def test_errstate_reaches_nothing_else():
    x = la.arange(5000.0)
    earlier = 1 / x
    with la.errstate(all="raise"):
        inside = la.isclose(earlier, earlier).sum() + la.nanmax(earlier[1:] * la.nan + 1, initial=0) + x[::2].max()
        with la.errstate(all="ignore"):
            quiet = la.log(x)
    assert inside.numpy() == 5000 + 4998
    assert not quiet.evaluated
    assert not (x / x).evaluated
