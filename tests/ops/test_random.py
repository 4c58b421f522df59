"""Random numbers: NumPy's streams, with its generators as the oracle, and Threefry's."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
from hardware import device_named
from support import assert_same, counting, kinds

import lazyarr as la

pytestmark = pytest.mark.also_kernels

KNOWN_ANSWERS = [  # Random123's: counter, key, output
    ("00000000 " * 4, "00000000 " * 4, "9c6ca96a e17eae66 fc10ecd4 5256a7d8"),
    ("ffffffff " * 4, "ffffffff " * 4, "2a881696 57012287 f6c7446e a16a6732"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0 082efa98 ec4e6c89",
        "59cd1dbb b8879579 86b5d00c ac8b6d84",
    ),
]
COUNTERS, KEYS, OUTPUTS = np.array(
    [[[int(w, 16) for w in words.split()] for words in row] for row in KNOWN_ANSWERS], "u4"
).swapaxes(0, 1)


def test_threefry_gives_the_known_answers(any_mode):
    assert_same(la.random.threefry4x32(KEYS, COUNTERS), OUTPUTS)
    assert_same(la.random.threefry4x32(KEYS[2], COUNTERS)[2], OUTPUTS[2])


def test_floats_take_the_top_bits(any_mode):
    bits = np.r_[OUTPUTS, KEYS]
    single, double = (bits >> 8) * np.float32(2**-24), (bits.view("<u8") >> 11) * 2.0**-53
    assert_same(la.random.bits_to_uniform(bits, "float32"), single.astype("float32"))
    assert_same(la.random.bits_to_uniform(bits, float), double)
    assert_same(la.random.bits_to_uniform(bits, float, packed=False), double[:, 0])


def test_a_draw_is_threefry_of_its_positions():
    key = np.random.PCG64(7).random_raw(4).astype("uint32")
    counters = np.c_[np.arange(50), np.zeros((50, 3))].astype("uint32")
    blocks = la.random.threefry4x32(key, counters).numpy()
    assert_same(la.random.threefry(7).random(50), la.random.bits_to_uniform(blocks, float, packed=False).numpy())
    fractions = [int.from_bytes(block.tobytes(), "little") for block in blocks]
    for count in (1, 10, 2**32 + 1, 3 << 62, 2**64):
        assert la.random.threefry(7).integers(count, size=50, dtype="uint64").tolist() == [
            f * count >> 128 for f in fractions
        ]
    u, v = ((blocks.view("<u8") >> 11) * 2.0**-53).T
    assert_same(
        la.random.threefry(7).standard_normal(50), np.sqrt(-2 * np.log1p(-u)) * np.sin(np.pi * (v - 0.5)), 1e-12
    )


def draws(size):
    rng = la.random.threefry(1)
    floats = [draw(size, dtype) for draw in (rng.random, rng.standard_normal) for dtype in ("float32", "float64")]
    return [*floats, rng.integers(-3, 10**12, size), rng.normal(1, 2, size)[::-1].T * 2, rng.permutation(size[0])]


def test_two_like_draws_in_one_graph_are_not_merged(any_mode):  # Theano#6691
    generator = la.random.threefry(0)
    assert not (generator.random(4) == generator.random(4)).any()


def test_a_seed_gives_the_same_bits_on_every_device(any_mode):
    with la.use_device("numpy"):
        wanted = [x.numpy() for x in draws((37, 21))]
    for got, want in zip(draws((37, 21)), wanted, strict=True):
        assert_same(got, want)


def test_and_with_any_threads_and_fusion(monkeypatch):
    wanted = [x.numpy() for x in draws((3000, 100))]
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "1")
    for got, want in zip(draws((3000, 100)), wanted, strict=True):
        assert_same(got[5::7] + 0, want[5::7] + 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_distributions(dtype):
    rng, n = la.random.threefry(3), 400_000
    uniform, normal = rng.random(n, dtype).numpy(), rng.standard_normal(n, dtype).numpy()
    assert 0 <= uniform.min() < uniform.max() < 1
    assert scipy.stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert scipy.stats.kstest(normal, "norm").pvalue > 1e-3
    assert abs(np.corrcoef([uniform[1:], uniform[:-1], normal[1:], normal[:-1]]) - np.eye(4)).max() < 0.01
    thirds = rng.integers(3 << 62, size=n, dtype="uint64").numpy()
    for counts in (np.bincount((thirds >> 62).astype(int)), np.bincount((thirds % 3).astype(int))):
        assert scipy.stats.chisquare(counts).pvalue > 1e-3
    assert set(rng.integers(-128, 127, 9000, "int8", endpoint=True).tolist()) == set(range(-128, 128))
    assert sorted(rng.permutation(99).tolist()) == list(range(99))
    assert sorted(rng.permutation(np.eye(5), 1).argmax(0).tolist()) == list(range(5))


@pytest.mark.large
def test_a_monte_carlo_sum_stores_no_samples(any_kernels):
    rng = la.random.threefry(4)
    x, y = rng.random(10**6), rng.uniform(-1, 1, (1000, 1000)).ravel()
    inside = (x * x + y * y < 1).mean() * 4
    assert (kinds(inside), la.plan(inside).peak_bytes) == (["kernel"], 8)
    assert float(inside) == pytest.approx(np.pi, abs=0.01)


def test_two_draws_are_never_merged(any_mode):
    rng = la.random.threefry(0)
    assert not (rng.random(40) == rng.random(40)).any()


def test_threefry_keeps_its_numbers():
    assert la.random.threefry(0).random(2).tolist() == [0.07227772148865852, 0.5353601264557619]


@pytest.mark.parametrize("make", [la.random.default_rng, la.random.threefry])
def test_states_counters_and_copies(make):
    rng = make(5)
    first = rng.at(3).random(4).tolist()
    twin, state = pickle.loads(pickle.dumps(rng)), rng.bit_generator.state
    drawn = rng.random(4).tolist()
    rng.bit_generator.state = state
    assert drawn == twin.random(4).tolist() == rng.random(4).tolist() != first
    assert rng.at(3).random(4).tolist() == first != rng.at(4).random(4).tolist()
    assert {type(each) for each in (twin, rng.at(0), *rng.spawn(1), la.random.default_rng(rng))} == {type(rng)}


@pytest.mark.parametrize("make", [la.random.default_rng, la.random.threefry])
def test_the_other_forms(make):
    model, rng = la.ones((2, 30), "float16", device=device_named("opencl")), make(0)
    with counting() as counts:
        likes = la.random.rand_like(model), rng.randn_like(model), la.random.randint_like(model, 3, 5)
        numbers = la.random.rand(), rng.normal(), rng.integers(5), rng.randint(5)
        spread = rng.normal(la.arange(3.0) * 100, [[0], [1]])
    assert not counts.host_steps
    assert [(x.shape, x.dtype, x.device) for x in likes] == [(model.shape, model.dtype, model.device)] * 3
    assert set(likes[2].ravel().tolist()) == {3, 4}
    assert list(map(type, numbers)) == [float, float, np.int64, int]
    assert spread[0].tolist() == [0, 100, 200]


@pytest.fixture
def twins(monkeypatch):
    """lazyarr's generator, for which no draw is too small to be lazy, and NumPy's."""
    monkeypatch.setattr(la.random, "LARGE_DRAW", 1)
    return la.random.default_rng(9), np.random.default_rng(9)


def assert_drawn_by_a_kernel(got, want):
    assert [kind for kind in kinds(got) if kind != "transfer"] == ["kernel"]
    with counting() as counts:
        np.testing.assert_array_equal(got.numpy(), want, strict=True)
    assert (counts.kernels_launched, counts.host_steps) == (1, 0)


def test_a_lazy_draw_has_numpys_bits_and_leaves_its_state(any_mode, twins):
    ours, numpys = twins
    # A half is buffered, outlasts a draw of doubles, and is used.
    for size, dtype in [(20_001, "f4"), ((70, 301), "f8"), (16_384, "f4"), (1, "f4"), (8192, "f8"), ((3, 2), "f4")]:
        got, want = ours.random(size, dtype), numpys.random(size, dtype)
        assert not got.evaluated
        assert ours.bit_generator.state == numpys.bit_generator.state
        np.testing.assert_array_equal(got.numpy(), want, strict=True)
    assert ours.integers(99, size=3, dtype="u4").tolist() == numpys.integers(99, size=3, dtype="u4").tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_views_of_a_draw_fuse(any_kernels, twins, dtype):
    for view in (lambda x: x[::-1, 3::7], lambda x: x.T, lambda x: x[:, 5], lambda x: x.ravel()[8000:9001]):
        assert_drawn_by_a_kernel(*(view(rng.random((201, 103), dtype)) * 2 for rng in twins))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_indexing_a_draw_computes_only_the_chosen_elements(any_kernels, twins, dtype):
    for key in ([5, -1, 77], (slice(3, 9), [[2], [0]]), ([1, 600], [500, 0])):
        got, want = (rng.random((601, 501), dtype)[key] for rng in twins)
        assert la.plan(got).peak_bytes < 1 << 16
        np.testing.assert_array_equal(got.numpy(), want, strict=True)


def test_uniform_and_out(any_kernels, twins):
    for bounds in [(), (-3, 0.1), (np.float32(0.1), 7), ([0, 1, 2], np.full((50, 1), 2.3))]:
        assert_drawn_by_a_kernel(*(rng.uniform(*bounds, size=(50, 3)) for rng in twins))
    for order in "CF":
        outs = la.empty((5, 4), order=order), np.empty((5, 4), order=order)
        assert all(rng.random(out=out) is out for rng, out in zip(twins, outs, strict=True))
        assert order == "F" or not outs[0].evaluated
        assert outs[0].tolist() == outs[1].tolist()


@pytest.mark.parametrize(("dtype", "per_step"), [("float32", 2), ("float64", 1)])
@pytest.mark.parametrize("size", [2**28 - 1, 2**28, 10**12, 10**17])
def test_the_far_end_of_a_huge_draw(size, dtype, per_step):
    ours, numpys = la.random.default_rng(1), np.random.default_rng(1)
    skipped = (size - 20_000) // per_step
    numpys.bit_generator.advance(skipped)
    want = numpys.random(size - skipped * per_step, dtype)
    assert_drawn_by_a_kernel(ours.random(size, dtype)[skipped * per_step :] * 1, want)
    assert ours.bit_generator.state == numpys.bit_generator.state


def test_a_large_draw_is_saved_in_pieces_and_summed_without_being_stored(tmp_path):
    ours, numpys, shape = la.random.default_rng(2), np.random.default_rng(2), (3001, 1001)
    ours.random(1, "f4"), numpys.random(1, "f4")
    for dtype in ("f4", "f8"):
        la.save(tmp_path / "x", ours.random(shape, dtype).T, "2MiB")
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), numpys.random(shape, dtype).T, strict=True)
    total = (ours.random(shape) < 0.5).sum()
    assert (kinds(total), la.plan(total).peak_bytes) == (["kernel"], 8)
    assert total == (numpys.random(shape) < 0.5).sum()
    tracemalloc.start()
    ours.random(10**15)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.slow
def test_threads_get_different_parts_of_the_stream(twins):
    ours, numpys = twins
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(ours.random, [50] * 200))
    assert sorted(x for part in parts for x in part.tolist()) == sorted(numpys.random(10_000))


@pytest.mark.parametrize("kind", ["PCG64DXSM", "MT19937", "Philox"])
def test_other_bit_generators_are_left_to_numpy(twins, kind):
    assert_same(*(xp.random.default_rng(getattr(np.random, kind)(1)).random(9) for xp in (la, np)))


@pytest.mark.parametrize("source", ["random.default_rng(3)", "random.RandomState(3)", "random"])
def test_a_seeded_script_gives_numpys_numbers_without_a_fallback(source, monkeypatch):
    def script(xp):
        xp.random.seed(3)
        rng, deck, names = eval(source, {"random": xp.random}), xp.arange(12).reshape(6, 2), list("abcde")
        integers = rng.integers if "default" in source else rng.randint
        monkeypatch.delenv("LAZYARR_FALLBACK", raising=False)
        rng.shuffle(deck)
        monkeypatch.setenv("LAZYARR_FALLBACK", "error")
        rng.shuffle(names)
        return [
            *(rng.random(), rng.normal(), integers(9), rng.uniform(1, 2), rng.choice(5), rng.bytes(3), names, deck),
            *(rng.random(3), rng.uniform(xp.arange(3), 5), rng.normal(xp.arange(2), 1), integers(9, size=4)),
            *(rng.permutation(deck), rng.choice(deck[:, 0], 3, p=xp.ones(6) / 6), rng.gamma(2, size=2)),
            *(rng.multivariate_normal([0, 1], [[2, 1], [1, 2]], 3), rng.standard_normal(3)),
        ]

    for got, want in zip(script(la), script(np), strict=True):
        if isinstance(want, np.ndarray):
            assert_same(got, want)
        else:
            assert (type(got), got) == (type(want), want)


def test_generators_are_copied_and_spawned_as_numpys():
    def script(xp):
        legacy, rng = xp.random.RandomState(1), xp.random.default_rng(1)
        legacy.randn()  # which leaves a second number waiting
        others = [*pickle.loads(pickle.dumps([legacy, rng])), *rng.spawn(2)]
        return [each.normal(size=2).tolist() for each in others], str(rng)

    assert script(la) == script(np)


@pytest.mark.parametrize(
    "mistake",
    ["random(3, int)", "random(-1)", "integers(5, 5, 3)", "integers(300, size=3, dtype='int8')", "normal(0, -1, 3)",
     "uniform(0, np.inf, 3)", "normal([1, 2], 1, 3)", "permutation(np.ones(3), 1)", "random((-2, -2))", "random(2.0)",
     "uniform(np.nan, 1, 3)", "uniform(2, 1, 3)", "uniform([0, 2], 1, 2)", "uniform([0, 0], 1, 3)", "uniform(1j, 2, 3)",
     "random(3, '>f8')", "random(3, out=xp.ones(4))", "random(out=xp.ones(4, 'f4'))"],
)  # fmt: skip
def test_mistakes_raise_as_in_numpy(mistake, twins):
    with pytest.raises((TypeError, ValueError, OverflowError)) as numpys:
        eval(f"rng.{mistake}", {"rng": twins[1], "np": np, "xp": np})
    with pytest.raises(numpys.type):
        eval(f"rng.{mistake}", {"rng": twins[0], "np": np, "xp": la})
    assert twins[0].bit_generator.state == twins[1].bit_generator.state


@pytest.mark.parametrize("mistake", ["random(3, int)", "integers(5, 5, 3)", "normal(0, -1, 3)", "normal([1, 2], 1, 3)"])
def test_and_with_threefry(mistake):
    with pytest.raises((TypeError, ValueError)) as numpys:
        eval(f"np.random.default_rng(0).{mistake}")
    with pytest.raises(numpys.type):
        eval(f"la.random.threefry(0).{mistake}")
