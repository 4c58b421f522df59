"""Scans and sorts, which are recorded lazily and called; and `apply`."""

import numpy as np
import pytest
from hardware import device_named
from support import DTYPES, assert_same, check, counting, kinds, normal, sample

import lazyarr as la

pytestmark = pytest.mark.also_kernels


@pytest.mark.parametrize("shape", [(1,), (5000,), (70, 3), (3, 70), (4, 40, 5), (0, 3), ()])
def test_scans_along_each_axis(shape, any_mode):
    def scans(xp, x):
        return tuple(each.cumsum(axis) for axis in (None, *range(x.ndim)) for each in (x, x.T, xp.flip(x)))

    check(scans, sample(shape))


@pytest.mark.parametrize("dtype", DTYPES)
def test_scans_of_each_dtype(dtype, any_mode):
    def scans(xp, x):
        return xp.cumsum(x, dtype=dtype), xp.cumprod(x[:6], 0, dtype), xp.cumsum(x), xp.ones(9, dtype).cumsum()

    check(scans, sample(99, dtype))


def test_a_scan_keeps_signed_zeros_and_spreads_nan_forward(any_mode):
    data = np.r_[np.full(100, -0.0), np.inf, -np.inf, np.ones(100)]
    check(lambda xp, x, y: (xp.cumsum(x), xp.cumsum(x[:99], out=y[1:]), y), data, np.ones(100, "float32"))


@pytest.mark.large
def test_a_long_scan_on_opencl_is_no_host_step(either_shape):
    x = la.array(sample(1_000_003, "int32")).eval()
    y = la.cumsum(x * 2) + 1
    assert kinds(y) == ["kernel", "library", "kernel"]
    with counting() as counts:
        y.eval()
    assert counts.host_steps == counts.bytes_transferred == 0
    assert_same(y, np.cumsum(sample(1_000_003, "int32") * 2) + 1)


def test_sorts_and_searches(any_mode):
    def program(xp, x):
        line = xp.sort(x, None)
        sorts = xp.sort(x), xp.sort(x.T, 0), xp.sort(x[:0]), xp.argsort(x, stable=True), x.T.argsort(0, "stable")
        return *sorts, line.searchsorted(x), xp.searchsorted(line, 2, "right"), xp.searchsorted(line[:0], x)

    data = sample((5, 7))
    data[1, 2] = np.nan
    check(program, data)


def test_they_are_lazy_library_steps():
    x = la.array(normal(9000))
    with counting() as counts:
        y = la.searchsorted(x.argsort().cumsum(), la.sort(x).argsort())
    assert not y.evaluated
    assert kinds(y) == ["library"] * 5
    assert counts.host_steps == 0
    assert "host" in kinds(la.median(x.to_device(device_named("opencl"))))


@pytest.mark.parametrize(
    "mistake",
    ["xp.sort(x, 2)", "xp.sort(x, kind='bogus')", "xp.sort(x[0, 0])", "x.cumsum(-3)", "xp.searchsorted(x, 1)"],
)
def test_mistakes_raise_at_the_call(mistake):
    for xp in (np, la):
        with pytest.raises(ValueError):
            eval(mistake, {"xp": xp, "x": xp.ones((2, 3))})


def test_apply_is_a_host_step_at_its_line(any_mode):
    calls = []

    def convolve(a, b):
        calls.append((type(a), a.flags.writeable))
        return np.convolve(a, b)

    x = la.array(sample(50))
    with counting() as counts:
        y = la.apply(convolve, x[::-1] * 2, [1, 2, 3], shape=52) + la.apply(np.median, x, shape=())
    assert counts.host_steps >= 2
    x[:] = 0
    assert_same(y, np.convolve(sample(50)[::-1] * 2, [1, 2, 3]) + np.median(sample(50)))
    assert calls == [(np.ndarray, False)]


@pytest.mark.parametrize("is_held", [False, True])
def test_apply_sees_what_it_reaches_as_it_is_at_its_line(is_held, tmp_path):
    np.save(tmp_path / "x.npy", data := sample(5000))
    x = la.load(tmp_path / "x.npy", mmap_mode="r" if is_held else None)
    state, scratch, results = {"shifts": []}, np.empty(5000), []
    for k in range(3):
        state["shifts"].append(k)
        results.append(la.apply(lambda a: np.add(a * k, sum(state["shifts"]), out=scratch), x + 1))  # noqa: B023
    for k, shift in enumerate([0, 1, 3]):
        assert_same(results[k], (data + 1) * k + shift)


def test_apply_raises_at_its_line():
    x = la.arange(4.0)
    with pytest.raises(ValueError, match=r"apply: .*shape \(\).*\(4,\)"):
        la.apply(np.sum, x)
    with pytest.raises(ValueError, match=r"float64.*int64"):
        la.apply(np.sqrt, x, dtype=int)
    with pytest.raises(ZeroDivisionError, match=r"^division by zero$"):
        la.apply(lambda x: 1 / 0, x)
    with pytest.raises(TypeError, match="function"):
        la.apply(x, x)
    assert la.apply(lambda: [1, 2], shape=2, dtype=int).tolist() == [1, 2]


def test_an_applied_function_may_use_lazy_arrays():
    a = la.array(sample(9)) * 2
    b = la.apply(lambda x: x + a, la.array(sample(9)) + 1)
    la.eval(a, b)
    assert_same(b, sample(9) * 3 + 1)


@pytest.mark.parametrize("shape", [(6000,), (20, 30, 10)])
def test_nonzero_and_its_kin_in_pieces(shape, monkeypatch):
    monkeypatch.setattr("lazyarr.runtime.sources.MAX_HELD_BYTES", 0)
    monkeypatch.setattr("lazyarr.graph.evaluation.WHOLE_BYTES", 10_000)
    data = sample(shape)

    def found(xp, x):
        return xp.flatnonzero(x), xp.argwhere(x), *xp.nonzero(x), *xp.where(x), *xp.nonzero(x * 0)

    x = la.from_array(data)
    for got, want in zip(found(la, x), found(np, data), strict=True):
        assert_same(got, want)
    assert not x.evaluated
