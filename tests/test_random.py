"""Lazy random numbers."""

import pickle

import numpy as np
import pytest
import scipy.stats
from hardware import device_named
from support import assert_same, counting, kinds

import lazyarr as la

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
    assert_same(la.random.default_rng(7).random(50), la.random.bits_to_uniform(blocks, float, packed=False).numpy())
    fractions = [int.from_bytes(block.tobytes(), "little") for block in blocks]
    for count in (1, 10, 2**32 + 1, 3 << 62, 2**64):
        assert la.random.default_rng(7).integers(count, size=50, dtype="uint64").tolist() == [
            f * count >> 128 for f in fractions
        ]
    u, v = ((blocks.view("<u8") >> 11) * 2.0**-53).T
    assert_same(
        la.random.default_rng(7).standard_normal(50), np.sqrt(-2 * np.log1p(-u)) * np.sin(np.pi * (v - 0.5)), 1e-12
    )


def draws(size):
    rng = la.random.default_rng(1)
    floats = [draw(size, dtype) for draw in (rng.random, rng.standard_normal) for dtype in ("float32", "float64")]
    return [*floats, rng.integers(-3, 10**12, size), rng.normal(1, 2, size)[::-1].T * 2, rng.permutation(size[0])]


def test_two_like_draws_in_one_graph_are_not_merged(any_mode):  # Theano#6691
    generator = la.random.default_rng(0)
    assert not (generator.random(4) == generator.random(4)).any()


def test_a_seed_gives_the_same_bits_on_every_device(any_mode):
    with la.use_device("numpy"):
        wanted = [x.numpy() for x in draws((37, 21))]
    for got, want in zip(draws((37, 21)), wanted, strict=True):
        assert_same(got, want)


def test_and_with_any_threads_and_fusion_and_in_hot_loops(monkeypatch):
    wanted = [x.numpy() for x in draws((3000, 100))]
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "1")
    for got, want in zip(draws((3000, 100)), wanted, strict=True):
        assert_same(got[5::7] + 0, want[5::7] + 0)
    loops = []
    for jit in ("always", "auto"):
        monkeypatch.setenv("LAZYARR_JIT", jit)
        rng = la.random.default_rng(2)
        loops.append([x for _ in range(9) for x in (rng.random(3), rng.randn(2, 2), rng.integers(5, size=2))])
        assert loops[-1][-2].evaluated == (jit == "auto")
    assert [x.tolist() for x in loops[0]] == [x.tolist() for x in loops[1]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_distributions(dtype):
    rng, n = la.random.default_rng(3), 400_000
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
    rng = la.random.default_rng(4)
    x, y = rng.random(10**6), rng.uniform(-1, 1, (1000, 1000)).ravel()
    inside = (x * x + y * y < 1).mean() * 4
    assert (kinds(inside), la.plan(inside).peak_bytes) == (["kernel"], 8)
    assert float(inside) == pytest.approx(np.pi, abs=0.01)


def test_two_draws_are_never_merged(any_mode):
    rng = la.random.default_rng(0)
    assert not (rng.random(40) == rng.random(40)).any()
    assert not (la.random.rand(40) == la.random.rand(40)).any()


def test_states_counters_and_copies():
    rng = la.random.default_rng(5)
    first = rng.at(3).random(4).tolist()
    twin, state = pickle.loads(pickle.dumps(rng)), rng.bit_generator.state
    drawn = rng.random(4).tolist()
    rng.bit_generator.state = state
    assert drawn == twin.random(4).tolist() == rng.random(4).tolist() != first
    assert rng.at(3).random(4).tolist() == first != rng.at(4).random(4).tolist()
    assert not rng.spawn(1)[0].random(4).evaluated
    runs = []
    for _ in range(2):
        la.random.seed(0)
        runs.append([x.tolist() for x in (la.random.randn(3), la.random.randint(9, size=3), la.random.poisson(3, 3))])
    assert runs[0] == runs[1]


def test_the_other_forms():
    model, rng = la.ones((2, 30), "float16", device=device_named("opencl")), la.random.default_rng(0)
    with counting() as counts:
        likes = la.random.rand_like(model), rng.randn_like(model), la.random.randint_like(model, 3, 5)
        numbers = la.random.rand(), rng.normal(), rng.integers(5), rng.randint(5)
        spread = rng.normal(la.arange(3.0) * 100, [[0], [1]])
    assert not counts.host_steps
    assert [(x.shape, x.dtype, x.device) for x in likes] == [(model.shape, model.dtype, model.device)] * 3
    assert set(likes[2].ravel().tolist()) == {3, 4}
    assert list(map(type, numbers)) == [float, float, np.int64, int]
    assert spread[0].tolist() == [0, 100, 200]


def test_numpys_own_streams(monkeypatch):
    def draws(xp, rng):
        xp.random.seed(3)
        return (
            rng.normal(xp.arange(3), 1),
            rng.integers(9, size=4),
            rng.permutation(5),
            xp.random.RandomState(1).rand(2),
        )

    wanted = draws(np, np.random.default_rng(3))
    for got, want in zip(draws(la, la.random.default_rng(np.random.PCG64(3))), wanted, strict=True):
        assert_same(got, want)
    monkeypatch.setenv("LAZYARR_RANDOM", "numpy")
    for got, want in zip(draws(la, la.random.default_rng(3)), wanted, strict=True):
        assert_same(got, want)
    assert_same(la.random.rand(3), np.random.RandomState(3).rand(3))


@pytest.mark.parametrize(
    "mistake",
    ["random(3, int)", "random(-1)", "integers(5, 5, 3)", "integers(300, size=3, dtype='int8')", "normal(0, -1, 3)",
     "uniform(0, np.inf, 3)", "normal([1, 2], 1, 3)", "permutation(np.ones(3), 1)"],
)  # fmt: skip
def test_mistakes_raise_as_in_numpy(mistake):
    with pytest.raises((TypeError, ValueError, OverflowError)) as numpys:
        eval(f"np.random.default_rng(0).{mistake}")
    with pytest.raises(numpys.type):
        eval(f"la.random.default_rng(0).{mistake}")
