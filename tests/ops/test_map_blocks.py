"""`map_blocks` and `rechunk`, against Dask's and against the function on the whole array."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from support import normal

import lazyarr as la

DATA = normal((60, 17, 10))
CHUNKS = 7, 6, 10


@pytest.fixture(params=["in memory", "in pieces"])
def finished(request, tmp_path, monkeypatch):
    """Gives a function of a function of a lazy array, which computes that."""
    monkeypatch.setattr("lazyarr.runtime.sources.MAX_HELD_BYTES", 0)

    def in_pieces(f):
        la.save(tmp_path / "y", f(la.from_array(DATA, CHUNKS)), 150_000)
        return np.load(tmp_path / "y.npy")

    return in_pieces if request.param == "in pieces" else lambda f: f(la.rechunk(DATA, CHUNKS)).numpy()


def place_of(block, block_id):
    return block * 0 + np.dot(block_id, (100, 10, 1))


def location_of(block, block_info):
    own, result = block_info[0], block_info[None]
    facts = own["array-location"][0], own["shape"], own["num-chunks"], own["chunk-location"], result["chunk-shape"]
    return block * 0 + sum(np.dot(each, 3 ** np.arange(len(each))) for each in facts)


CALLS = {
    "centred": lambda xp, x: xp.map_blocks(lambda b: b - b.mean(), x),
    "another dtype": lambda xp, x: xp.map_blocks(lambda b: b > 0, x),
    "two arrays": lambda xp, x: xp.map_blocks(lambda a, k, b, c: a * k + b.max() + c, x, 3, x[0], c=1),
    "broadcast": lambda xp, x: xp.map_blocks(np.subtract, x, x[:, :1]),
    "dropped": lambda xp, x: xp.map_blocks(lambda b: b.sum(1), x, drop_axis=1),
    "added": lambda xp, x: xp.map_blocks(lambda b: b[:, None], x, new_axis=1),
    "one for each": lambda xp, x: xp.map_blocks(lambda b: b.max(keepdims=True), x, chunks=(1, 1, 1)),
    "listed": lambda xp, x: xp.map_blocks(lambda b: b[::2], x, chunks=((4,) * 8 + (2,), (6, 6, 5), 10)),
    "added in front": lambda xp, x: xp.map_blocks(lambda b: b[None, :2, :2, :1], x, chunks=(1, 2, 2, 1)),
    "block_id": lambda xp, x: xp.map_blocks(place_of, x, dtype=float),
    "block_info": lambda xp, x: xp.map_blocks(location_of, x, dtype=float),
    "a part": lambda xp, x: xp.map_blocks(np.sort, x, axis=0)[9:50:3, 7],
    "transposed": lambda xp, x: xp.map_blocks(lambda b: b - b.min(), x.T + 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_blocks_are_dasks(name, finished):
    want = CALLS[name](da, da.from_array(DATA, CHUNKS)).compute(scheduler="sync")
    np.testing.assert_allclose(finished(lambda x: CALLS[name](la, x)), want, rtol=1e-13, atol=1e-14, strict=True)


@pytest.mark.parametrize("boundary", ["none", "reflect", "nearest", "periodic", 1.5, {1: "reflect", 0: "none"}])
@pytest.mark.parametrize("halo", [(2, 1, 0), {1: 3}])
def test_halos_are_dasks(boundary, halo, finished):
    def f(block):
        return block - block.mean() + block[0, 0]

    want = da.map_overlap(f, da.from_array(DATA, CHUNKS), depth=halo, boundary=boundary).compute(scheduler="sync")
    np.testing.assert_allclose(finished(lambda x: la.map_blocks(f, x, halo=halo, boundary=boundary)), want, atol=1e-14)


def test_a_filter_by_blocks_is_the_filter_of_the_whole_even_if_its_halo_is_longer_than_a_chunk(finished):
    got = finished(lambda x: la.map_blocks(ndimage.maximum_filter, x, size=(17, 3, 3), halo=(8, 1, 1)))
    np.testing.assert_array_equal(got, ndimage.maximum_filter(DATA, (17, 3, 3)))


def test_a_function_keeps_what_its_names_meant_at_its_line(finished):
    def scaled(x):
        weights, terms = np.ones(10), []
        for k in range(3):
            terms.append(la.map_blocks(lambda block, w: block * k * w, x, weights, dtype=float))  # noqa: B023
            weights += 1
        return sum(terms)

    np.testing.assert_allclose(finished(scaled), DATA * 8)


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (lambda b: b[1:], {}, r"shape \(6, 6, 10\) for a block of \(7, 6, 10\).*test_map_blocks.py"),
        (lambda b: b * 1j, {"dtype": float}, "gave complex128"),
        (lambda b: b[5], {}, "its dtype must be given"),
        (lambda b: b.sort(), {"dtype": float}, "read-only"),
        (abs, {"halo": -1}, "not negative"),
        (abs, {"halo": (1, 1)}, "each of 3 axes"),
        (abs, {"halo": 11, "boundary": "reflect"}, "longer than its axis"),
        (abs, {"halo": 1, "boundary": "wrap"}, "periodic"),
        (abs, {"chunks": ((1, 2), 1, 1)}, "has 9 blocks"),
        (abs, {"chunks": (-1, 1, 1)}, "must not be negative"),
        (abs, {"chunks": (1 << 40, 1 << 40, 1)}, "too big"),
    ],
)
def test_bad_calls_are_refused(f, options, message, finished):
    with pytest.raises(ValueError, match=message):
        finished(lambda x: la.map_blocks(f, x, **options))


def test_chunks_must_be_given_by_axis():
    with pytest.raises(TypeError, match="an entry for each axis"):
        la.map_blocks(abs, la.ones(200), chunks=100)


def test_chunks_follow_the_graph_as_dasks_do():
    x, theirs = la.from_array(DATA, CHUNKS), da.from_array(DATA, CHUNKS)
    for f in (
        lambda x: x.T * 2,
        lambda x: x - x.mean(0),
        lambda x: x[:, 3],
        lambda x: x[14:].sum(1),
        lambda x: x[None],
    ):
        assert f(x).chunks == f(theirs).chunks
    for chunks in (5, {0: -1}, (None, 4, -1), theirs.chunks):
        assert la.rechunk(x, chunks).chunks == theirs.rechunk(chunks).chunks
    assert not hasattr(la.ones(3) + 1, "chunks")
    with pytest.raises(ValueError, match="equal but for a shorter last"):
        la.rechunk(x, ((10, 50), -1, -1))


@pytest.mark.parametrize("size", [50, 10])
def test_an_axis_may_have_many_chunks(size):
    x = la.rechunk(la.arange(1000), size)
    assert la.rechunk(x, x.chunks).chunks == x.chunks
    np.testing.assert_array_equal(la.map_blocks(lambda b: b[::2], x, chunks=(size // 2,)), np.arange(0, 1000, 2))


def test_an_array_without_elements_gives_one():
    assert la.map_blocks(abs, la.ones((0, 4))).shape == (0, 4)


def test_a_pipeline_that_reads_pending_blocks_follows_their_function(tmp_path):
    np.save(tmp_path / "dark.npy", DATA)
    for name in "abc":
        np.save(tmp_path / f"{name}.in.npy", np.ones(10))
    for f in (np.sin, np.cos):
        with la.use_memory_limit("200kB"):  # under which the file is too large to hold
            dark = la.map_blocks(f, la.rechunk(la.load(tmp_path / "dark.npy", "r"), CHUNKS))
            assert not dark.evaluated
            la.Pipeline(lambda a: a - dark[0, 0]).run(tmp_path / "*.in.npy", tmp_path / "out")  # noqa: B023
        for name in "abc":
            np.testing.assert_array_equal(np.load(tmp_path / "out" / f"{name}.in.npy"), 1 - f(DATA[0, 0]))
