"""Ragged batches, against NumPy on each row. test_against_torch.py has their derivatives."""

import math
import pickle

import numpy as np
import pytest
from support import assert_same, counting, kinds, normal, sample

import lazyarr as la
from lazyarr import nn

LENGTHS = 3, 0, 41, 1, 8, 9, 0, 150


def rows_of(lengths=LENGTHS, others=(), dtype="float64"):
    return [sample((length, *others), dtype, seed) for seed, length in enumerate(lengths)]


def assert_rows(batch, rows, rtol=0.0):
    assert isinstance(batch, la.Ragged)
    assert batch.lengths.tolist() == [len(row) for row in rows]
    assert_same(batch.values, np.concatenate(rows), rtol)


def test_values_and_offsets():
    batch = la.Ragged.from_rows([[1, 2], [], la.arange(3)])
    assert (batch.shape, batch.ndim, batch.dtype, len(batch)) == ((3, None), 2, "int64", 3)
    assert (batch.values.tolist(), batch.offsets.tolist()) == ([1, 2, 0, 1, 2], [0, 2, 2, 5])
    assert batch.tolist() == [row.tolist() for row in batch] == [[1, 2], [], [0, 1, 2]]
    assert pickle.loads(pickle.dumps(batch)).tolist() == la.Ragged(batch.values, [0, 2, 2, 5]).tolist()
    assert repr(batch) == "Ragged([[1 2],\n        [],\n        [0 1 2]], dtype=int64)"
    batch += 1
    batch[0][:] = 7
    assert batch.values.tolist() == [7, 7, 1, 2, 3]


def test_elementwise_operations(any_mode):
    def function(xp, x, scale, bias):
        return xp.where(x > 0, np.sqrt(abs(x)) * scale, 2 - xp.clip(bias + x, -3, None)) + xp.maximum(x, -x)

    rows, scales, bias = rows_of(others=(3,)), sample((len(LENGTHS), 1, 3)), sample(3)
    batch = function(la, la.Ragged.from_rows(rows), la.array(scales), la.array(bias))
    assert_rows(batch, [function(np, row, scale, bias) for row, scale in zip(rows, scales, strict=True)])


def test_other_functions_take_a_batch_in_a_loop_too():
    batch, weights = la.Ragged.from_rows(rows := rows_of(others=(3,))), sample((3, 2))
    for _ in range(20):
        results = nn.relu(batch), la.where(batch > 0, batch, 0), la.clip(batch, 0, None), la.maximum(0, batch)
        product, total, (_, rest) = batch @ weights, la.sum(batch, axis=1), la.divmod(batch, 4)
    for result in results:
        assert_rows(result + 0.0, [np.maximum(row, 0) + 0.0 for row in rows])
    assert_rows(product + 0.0, [row @ weights + 0.0 for row in rows])
    assert_rows(rest, [row % 4 for row in rows])
    assert_rows(la.erf(batch), [np.vectorize(math.erf, [float])(row) for row in rows], 1e-15)
    assert_same(total, [row.sum(0) for row in rows])


ALL = slice(None)


@pytest.mark.parametrize(
    "chosen", [ALL, slice(2, 6), slice(None, None, -2), [7, 0, 0, -2], np.array(LENGTHS) > 2, la.array([2, 4])]
)
@pytest.mark.parametrize(
    "within", [(), (slice(1, -2),), (slice(None, None, -3),), (slice(-5, None), 1), (..., slice(1, 3), None)]
)
def test_selections_that_stay_ragged(chosen, within):
    rows = rows_of(others=(3,))
    wanted = [rows[number][within] for number in np.arange(len(rows))[np.array(chosen)[()]]]
    assert_rows(la.Ragged.from_rows(rows)[chosen, *within], wanted)


def test_selections_on_each_device(any_mode):
    batch = la.Ragged.from_rows(rows := rows_of(others=(3,)))
    assert_same(batch[-1], rows[-1])
    assert_same(batch[1], rows[1])
    assert_same(batch[2, 1:, 0], rows[2][1:, 0])
    assert_same(batch[[0, 2, 7], -2], [rows[number][-2] for number in (0, 2, 7)])
    assert_rows(batch[::-1, 1::2], [row[1::2] for row in rows[::-1]])
    assert la.shares_memory(batch[2:5].values, batch.values)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex128"])
def test_sums_of_rows(dtype, any_mode):
    rows = rows_of(dtype=dtype)
    assert_same(la.Ragged.from_rows(rows).sum(-1), [row.sum() for row in rows])


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("name", ["sum", "mean"])
def test_reductions_over_each_set_of_axes(name, keepdims):
    batch = la.Ragged.from_rows(rows := rows_of([3, 41, 9], (2, 3), "int16"))
    ours, numpys = getattr(batch, name), getattr(np, name)
    assert_rows(ours(-1, keepdims=keepdims), [numpys(row, -1, keepdims=keepdims) for row in rows], 1e-15)
    assert_same(ours(1, keepdims=keepdims), [numpys(row, 0, keepdims=keepdims) for row in rows], 1e-15)
    assert_same(ours((3, 1), keepdims=keepdims), [numpys(row, (0, 2), keepdims=keepdims) for row in rows], 1e-15)
    for axes in (None, (0, 1, 3)):
        assert_same(ours(axes, keepdims=keepdims), numpys(np.concatenate(rows)[None], axes, keepdims=keepdims), 1e-15)


@pytest.mark.parametrize("count", [0, 2])
def test_batches_without_values(count, any_mode):
    batch = la.Ragged(la.zeros(0), [0] * (count + 1))
    assert_same((batch * la.ones((count, 1))).sum(1), np.zeros(count))
    assert_same(batch.mean(1), np.full(count, np.nan))
    assert batch[::-1, 1:].tolist() == [[]] * count
    assert batch[[]].tolist() == la.Ragged.from_rows([]).tolist() == []


def test_what_is_not_finite_stays_in_its_row(any_mode):
    rows = rows_of([20, 30, 17, 25])
    rows[1][0], rows[3][-1] = np.nan, np.inf
    assert_same(la.Ragged.from_rows(rows).sum(1), [row.sum() for row in rows])


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_are_as_accurate_as_numpys(dtype, any_kernels):
    lengths = np.random.default_rng(0).integers(1, 10 ** np.arange(1, 6).repeat(30) // 2)
    rows = [abs(normal(length, dtype, seed)) for seed, length in enumerate(lengths)]

    def error(sums):
        return np.mean([abs(math.fsum([-total, *row])) / total for total, row in zip(sums, rows, strict=True)])

    assert error(la.Ragged.from_rows(rows).sum(-1).numpy()) <= 1.1 * error([row.sum() for row in rows])


@pytest.mark.large
def test_the_work_is_fused_kernels_and_nothing_is_padded(any_kernels):
    lengths = [100_000, *[3, 0] * 5_000]  # padded, that would be a billion values
    batch = la.Ragged(values := la.array(normal(sum(lengths), "float32")), np.cumsum([0, *lengths]))
    mapped = la.exp(batch) * np.full((len(batch), 1), 2, "float32") + nn.relu(batch)
    assert [kind for kind in kinds(mapped) if kind != "transfer"] == ["kernel"]
    assert la.plan(mapped.sum(-1)).peak_bytes < values.nbytes / 2  # so the map is not stored
    with counting() as counts:
        slopes = la.grad(lambda batch: (la.tanh(batch[::-1, :-1]).sum(-1) ** 2).sum())(batch)
        for result in (mapped.sum(-1), mapped[1::2, -1], mapped[::-1, 1:], slopes):
            assert {"kernel"} <= set(kinds(result)) <= {"kernel", "transfer"}
            assert la.plan(result).peak_bytes < 2 * values.nbytes
            la.eval(result)
    assert counts.kernels_launched
    assert (counts.host_steps, counts.unfused_steps) == (0, 0)


def test_a_model_takes_a_batch():
    def model(p, batch):
        return nn.gelu(batch @ nn.param(p, "w", (None, 4)) + nn.param(p, "b")).sum(1) @ nn.param(p, "v", (None, 1))

    params = nn.init(model, 0, batch := la.Ragged.from_rows(rows := rows_of(others=(3,))))
    assert {name: x.shape for name, x in params.items()} == {"w": (3, 4), "b": (4,), "v": (4, 1)}
    wanted = [nn.gelu(row @ params["w"] + params["b"]).sum(0) @ params["v"] for row in rows]
    assert_same(la.compile(model)(params, batch), np.array(wanted), 1e-12)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("la.Ragged([1, 2], [0, 3])", ValueError, "rise from 0 to the 2 values"),
        ("la.Ragged([1, 2], [1, 2])", ValueError, "rise from 0"),
        ("la.Ragged([1, 2], np.uint8([0, 2, 1, 2]))", ValueError, "rise from 0"),
        ("la.Ragged([1, 2], [0.0, 2.0])", TypeError, "list of integers"),
        ("la.Ragged(1, [0])", ValueError, "must have an axis"),
        ("la.Ragged.from_rows([1, 2])", ValueError, "must have an axis"),
        ("la.Ragged.from_rows([np.ones((2, 2)), np.ones((2, 3))])", ValueError, "only in their first axis"),
        ("r.with_values([1, 2])", ValueError, "has 5 values"),
        ("r + r[::-1]", ValueError, "lengths differ"),
        ("r + r[..., None]", ValueError, "differ in their axes"),
        ("r + la.ones(2)", ValueError, r"each row has shape \(2, 1\)"),
        ("la.ones(5) + r", ValueError, "does not broadcast"),
        ("la.add(r, 1, out=la.ones(5))", TypeError, "out must be a ragged batch"),
        ("r @ la.ones((5, 2))", ValueError, "last axis of one size"),
        ("r[..., None, None] @ la.ones((5, 1, 2))", ValueError, "a matrix or a vector"),
        ("la.add(r, 1, la.ones((2, 1)))", TypeError, "out must be a ragged batch"),
        ("la.where(r > 0)", TypeError, "where: takes no ragged batch"),
        ("r.sum(0)", ValueError, "unequal lengths"),
        ("r.sum(2)", ValueError, "out of bounds"),
        ("r[2]", IndexError, "batch of 2 rows"),
        ("r[[0, 2]]", IndexError, "out of bounds"),
        ("r[:, 2]", IndexError, "row of length 2"),
        ("r[:, -3]", IndexError, "row of length 2"),
        ("r[0, 0, 0]", IndexError, "too many indices"),
        ("r[r > 1]", IndexError, "index of rows"),
        ("r[:, [0, 1]]", IndexError, "only integers and slices"),
        ("nn.softmax(r)", TypeError, "softmax: takes no ragged batch"),
        ("la.sort(r)", TypeError, "sort: takes no ragged batch"),
        ("np.asarray(r)", TypeError, "use its values"),
        ("la.grad(lambda r: la.custom_vjp(abs)(r).sum())(r)", TypeError, "give it a batch's values"),
        ("bool(r)", ValueError, "ambiguous"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, globals() | {"r": la.Ragged.from_rows([[1.0, 2.0], [3.0, 4.0, 5.0]])})


def test_a_batch_is_copied_placed_and_evaluated_as_an_array_is():
    batch = la.Ragged.from_rows([[7, 2], [], [9]])
    moved, copied = batch.to_device("numpy"), batch.copy()
    batch += 1
    assert (moved.device, (moved * 2).eval().values.evaluated) == ("numpy", True)
    assert moved.tolist() == copied.tolist() == [[7, 2], [], [9]]
    assert [each.tolist() for each in (*divmod(batch, 3), divmod(9, batch)[0])] == [
        [[2, 1], [], [3]],
        [[2, 0], [], [1]],
        [[1, 3], [], [0]],
    ]
