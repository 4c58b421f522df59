"""Large draws by the core's loops give NumPy's numbers, and leave its state."""

import pickle
import re

import numpy as np
import pytest

import lazyarr as la
from lazyarr.ops import bulk_draws

LONG = np.iinfo(np.long)  # the legacy integers, which on Windows have 32 bits
LEGACY = [
    "rand(20_001)",
    "rand(3, 70, 101)",
    "random((300, 313))",
    "random_sample(size=[2, 30_000])",
    "uniform(-2, 7.5, 16_384)",
    "randn(9001)",
    "randn(100, 400)",
    "standard_normal(70_001)",
    "normal(-1, 0.3, (3, 5001))",
    "normal(scale=0, size=9000)",
    "randint(5, size=20_000)",
    "randint(-3, 126, (2, 10_000))",
    "randint(-(2**31), 2**31, 20_000)",
    f"randint(0, {min(2**32, LONG.max + 1)}, 20_000)",
]
MODERN = ["random(4097)", "random((300, 501))", "uniform(-2, 7.5, 90_001)", "uniform(size=[5000])"]
UNUSUAL = [
    "uniform(3, 3, 20_000)",
    "uniform(3, 1, 20_000)",
    "uniform([0, 1], 2, (20_000, 2))",
    "uniform(0, np.inf, 20_000)",
    "uniform(-1e308, 1e308, 20_000)",
    "normal(0, -1, 20_000)",
    "normal(0, -0.0, 20_000)",
    "normal(np.float32(0.1), 1, 20_000)",
    "normal(size=(20_000, -1))",
    "normal(size=(20_000, 0))",
    "normal(size=20_000, shape=3)",
    "random((20_000, 2.0))",
    "randint(7, 8, 20_000)",
    "randint(7, 7, 20_000)",
    "randint(5, 2**31 + 1, 20_000)",
    "randint(-(2**31) - 1, 0, 20_000)",
    "randint(0, 2**32 + 1, 20_000)",
    "randint(0, 9, 20_000, 'u1')",
    "randint(20_000)",
    "randint(0)",
    "randint(3, 3)",
    "randint(2.5)",
    "randint(5, None)",
    "randint()",
]


@pytest.fixture
def made_in_bulk(monkeypatch):
    sizes, result = [], bulk_draws._result
    monkeypatch.setattr(bulk_draws, "_result", lambda *args: (result(*args), sizes.append(args[0]))[0])
    return sizes


def assert_same_draws(mine, numpys, call):
    got, wanted = (eval(f"stream.{call}", {"stream": stream, "np": np}) for stream in (mine, numpys))
    np.testing.assert_array_equal(np.array(got), wanted, strict=True)
    assert np.array(got).tobytes() == np.array(wanted).tobytes()


@pytest.mark.parametrize("call", LEGACY)
@pytest.mark.parametrize("before", ["rand(0)", "randint(9)", "randn()", "randint(9, size=624, dtype='u4')"])
def test_legacy_streams(call, before, made_in_bulk):
    mine, numpys = la.random.RandomState(5), np.random.RandomState(5)
    for each in (before, call, call, "randn(3)"):
        assert_same_draws(mine, numpys, each)
    assert pickle.dumps(mine.get_state()[2:]) == pickle.dumps(numpys.get_state()[2:])
    assert (np.array(mine.get_state()[1]) == numpys.get_state()[1]).all()
    assert len(made_in_bulk) == 2


@pytest.mark.parametrize("call", MODERN)
@pytest.mark.parametrize("threads", ["1", "3"])
def test_pcg64(call, threads, made_in_bulk, monkeypatch):
    monkeypatch.setenv("LAZYARR_NUM_THREADS", threads)
    mine, numpys = la.random.default_rng(6), np.random.default_rng(6)
    for each in ("random(dtype='f4')", call, call, "random(3, dtype='f4')"):
        assert_same_draws(mine, numpys, each)
    assert mine.bit_generator.state == numpys.bit_generator.state and len(made_in_bulk) == 2


def test_a_draw_into_an_array():
    for out in (la.empty(5000), np.empty(5000)):
        la.random.default_rng(0).random(5000, out=out)
        assert np.array(out).tolist() == np.random.default_rng(0).random(5000).tolist()


def test_the_global_stream_with_any_bit_generator(made_in_bulk):
    usual = np.random.get_bit_generator()
    try:
        for kind in (np.random.MT19937, np.random.PCG64, np.random.Philox):
            np.random.set_bit_generator(kind(7))
            numpys = np.random.RandomState(kind(7))
            for call in LEGACY:
                assert_same_draws(la.random, numpys, call)
    finally:
        np.random.set_bit_generator(usual)
    assert len(made_in_bulk) >= len(LEGACY)


@pytest.mark.parametrize("kind", [np.random.MT19937, np.random.PCG64])
def test_single_integers(kind):
    mine, numpys = la.random.RandomState(kind(9)), np.random.RandomState(kind(9))
    bounds = [(1,), (2,), (33,), (np.int64(7),), (-5, 6), (4, 5), (-(2**31), 2**31), (0, 2**31 + 1), (0, 2**40)]
    for args in [each for each in bounds if each[-1] - 1 <= LONG.max] * 50:
        got, wanted = mine.randint(*args), numpys.randint(*args)
        assert got == wanted and type(got) is type(wanted)


@pytest.mark.parametrize("call", UNUSUAL)
def test_what_is_unusual_is_left_to_numpy(call):
    mine, numpys = la.random.RandomState(8), np.random.RandomState(8)
    try:
        eval(f"stream.{call}", {"stream": np.random.RandomState(8), "np": np})
    except (ValueError, TypeError, OverflowError) as error:
        with pytest.raises(type(error), match=re.escape(str(error))):
            eval(f"stream.{call}", {"stream": mine, "np": np})
    else:
        assert_same_draws(mine, numpys, call)
    assert mine.rand() == numpys.rand()


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_numpy_that_fuses_products_draws_for_itself(is_fused, monkeypatch):
    class Fused(np.random.RandomState):
        def uniform(self, low, high, size):
            return la.fma(high - low, self.random_sample(size), low).numpy()

    monkeypatch.setattr(bulk_draws, "RandomState", Fused if is_fused else np.random.RandomState)
    monkeypatch.setattr(la.random, "rounds_as_numpy", bulk_draws.rounds_as_numpy.__wrapped__)
    assert la.random.default_rng(0).uniform(1, 2, 1 << 21).evaluated == is_fused
