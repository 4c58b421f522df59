"""Faults that similar engines shipped. Each test names the report that it comes from."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest
from support import assert_same

import lazyarr as la

pytestmark = pytest.mark.usefixtures("any_mode")

inf, nan, f4 = np.inf, np.nan, np.float32

EXPRESSIONS = {
    "pytorch#186281 zero times": "A([inf, nan, -2.0]) * 0",
    "tilelang#2638 minus itself": "(x := A([inf, 3.0])) - x",
    "jax#6566 reassociation": "(A([0.25], f4) + f4(1e20)) - f4(1e20), A([0.25], f4) + (f4(1e20) - f4(1e20))",
    "jax#18507 contraction": "(a := A([4097], f4)) * a - (b := A([4097], f4)) * b",
    "numba#2919 fast-math": "xp.isnan(A([0.0, 1.0]) / A([0.0, 1.0]))",
    "tinygrad#9089 signed zero": "xp.signbit((x := xp.ones(1)) * 0.0), xp.signbit(x * -0.0)",
    "jax#9273 cache key": "A([True]) + True, A([True]) + 1, A([True]) + 1.0",
    "mlx#4503 literal digits": "xp.ones(1, f4) * (1 / 3)",
    "mlx#3648 literal nan": "xp.where(A([True, False]), -inf, nan)",
    "pytensor#2272 nan in max": "A([1, nan, 2]).max(), A([1, nan, 2]).min(), A([1, nan] * 99).max()",
    "numexpr#107 integer modulo": "(x := A([-7, 7])) % 0, x // 0, x % 3, x // 3",
    "numba#10845 smallest integer": "(x := A([-(2**31)], 'int32')) % -1, x // -1",
    "pytorch#143566 shifts": "A([5]) << 64, A([-5]) >> 64, A([5]) << -1",
    "numba#1822 promotion": "(x := xp.ones(1, f4)) + 0.5, x + xp.float64(0.5)",
    "numexpr#93 aliasing": "xp.subtract(x := A([4.0, 8.0]), x / 4, out=x)",
    "numexpr#63 negative stride": "xp.arange(6).reshape(3, 2)[::-1, 1] + 1, A(np.arange(6)[::-2]) + 1",
    "numba#1943 byte order": "A([1.5]) + 1, xp.asarray(np.array([1.5], '>f8')) + 1",
    "numba#4511 read-only, unaligned": "xp.ones(2) + np.frombuffer(bytes(17), 'f8', offset=1)",
    "numexpr#229 zero size": "(z := xp.zeros((0, 2))).sum(1), z.sum(0), z.sum()",
    "pytorch#186057 past 2**31": "xp.broadcast_to(A([[1], [2]], 'int8'), (2, 2**31))[1, -2:] + 1",
    "tinygrad#8617 deep graph": "xp.stack([xp.ones(1)] * 5000).sum(), reduce(xp.add, [xp.ones(1)] * 5000)",
    "jax#2777 unrolled loop": "reduce(lambda x, _: (x + x) / 2, range(200), A([3.0]))",
    "mlx#1880 many arguments": "reduce(xp.add, [xp.full(1, i) for i in range(300)])",
    "xla#35719 many temporaries": "reduce(xp.add, [(xp.ones(8) * i).sum() for i in range(100)])",
    "pyopencl#77 no doubles": "xp.ones(1, f4) * 2.5",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "report", [pytest.param(report, marks=[pytest.mark.large] * ("deep" in report)) for report in EXPRESSIONS]
)
def test_expression(report):
    def run(xp):
        result = eval(EXPRESSIONS[report], globals() | {"xp": xp, "A": xp.array, "reduce": reduce})
        return result if isinstance(result, tuple) else (result,)

    with np.errstate(all="ignore"):
        wanted = run(np)
    got = run(la)
    la.eval(got)
    for mine, theirs in zip(got, wanted, strict=True):
        assert_same(mine, theirs)


def test_float32_sum_does_not_drift():  # numba#2855
    assert float(la.full(10**5, 0.1, f4).sum()) == pytest.approx(10000.0, abs=0.002)


def test_integer_to_a_negative_power():  # numexpr#37
    with pytest.raises(ValueError, match="negative"):
        (la.array([0, 2]) ** la.array([-1, -1])).eval()
    with pytest.raises(ValueError, match="negative"):
        la.array([0, 2]) ** -1


def test_overlapping_assignment():  # bohrium#538
    x = la.arange(1, 5).eval()
    x[1:] += x[:-1]
    assert x.tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize("size", [999, pytest.param(999_999, marks=pytest.mark.large)])
def test_changing_the_source_changes_nothing(size):  # jax#37830
    source = np.zeros(size)
    wrapped, mixed = la.array(source) + 1, la.ones(size) + source
    source[0] = 5
    assert wrapped[0] == mixed[0] == 1


def test_a_result_does_not_alias_its_input():  # dask#3674
    a = la.ones(2).eval()
    for y in (a * 1, +a, a.copy(), a.astype(float)):
        y.eval()[0] = 9
    assert a.tolist() == [1, 1]


def test_gather_checks_its_bounds():  # pytorch#121251
    assert la.arange(3)[la.array([-1])].tolist() == [2]
    with pytest.raises(IndexError):
        la.arange(3)[la.array([-1, 3])].eval()


def test_the_memory_limit_applies_to_the_fused_plan():  # cubed#568
    y = la.ones(9, "int8").astype("int64").astype("int8")
    assert y.eval(device="cpu", memory_limit=9).nbytes == 9


def test_writes_to_neighbouring_parts():  # dask#12583
    o = la.zeros(4, int)
    o[:3] = 1
    o[3:] = 2
    assert o.tolist() == [1, 1, 1, 2]


def test_one_kernel_from_several_threads():  # numexpr#569
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda i: int((la.full(9, i) * 2).sum()), range(3))) == [0, 18, 36]


def test_no_cache_keeps_an_array_or_its_memory_alive():  # numexpr#558
    data = np.zeros(2)
    o = la.borrow(data)
    la.add(o, 1, out=o).eval()
    references = weakref.ref(o), weakref.ref(data)
    gc.disable()
    try:
        del o, data
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
