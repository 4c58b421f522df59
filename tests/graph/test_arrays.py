"""Creation, views, indexing, joining, reductions and products, each beside NumPy."""

import copy
import pickle

import numpy as np
import pytest
from support import DTYPES, assert_same, check, normal, sample

import lazyarr as la

pytestmark = pytest.mark.usefixtures("any_mode")


def run(expression, *arrays, rtol=0.0):
    def function(xp, x=None, y=None):
        return eval(f"({expression})", {"xp": xp, "np": np, "x": x, "y": y})

    check(function, *arrays, rtol=rtol)


@pytest.mark.parametrize(
    "expression",
    [
        "xp.zeros(5), xp.ones((2, 3), 'int8'), xp.zeros(()), xp.zeros((0, 3)), xp.ones([2, 5], order='F')",
        "xp.full((2, 3), 7), xp.full(4, 2.5, 'int32'), xp.full((2, 3), [1, 2, 3]), xp.full(3, True)",
        "xp.zeros_like(x), xp.ones_like(x.T), xp.full_like(x, 2.5), xp.ones_like(x, float, shape=4)",
        "xp.zeros_like([1, 2]), xp.ones_like(x.T, order='C'), xp.zeros_like(x[0, 0])",
        "xp.arange(7), xp.arange(2, 30, 3), xp.arange(9, -4, -2), xp.arange(0), xp.arange(5, 1), xp.arange(2)",
        "xp.arange(0.1, 7, 0.3), xp.arange(-1, 1, 0.07, dtype='float32'), xp.arange(0, 5, 0.5, dtype=int)",
        "xp.arange(300, dtype='uint8'), xp.arange(np.int8(5)), xp.arange(np.float32(4)), xp.arange(stop=4)",
        "xp.linspace(0, 1), xp.linspace(-2, 0.6, 17, endpoint=False), xp.linspace(1, 2, 1), xp.linspace(1, 2, 0)",
        "xp.linspace(0, 9, 7, dtype=int), *xp.linspace(0, 1, 9, retstep=True), xp.linspace(0, 5e-324, 9)",
        "xp.linspace(x[0], 20, 6), xp.linspace(np.float32(0.1), 3, 11), xp.linspace(0, [1, 2], 5, axis=1)",
        "xp.eye(5), xp.eye(3, 6, 2, int), xp.eye(4, k=-1, order='F'), xp.eye(0)",
        "xp.array([[1, 2], [3, 4.5]]), xp.array(3), xp.array([]), xp.array([1], ndmin=3), xp.array(range(3))",
        "xp.array([x[0], x[1]]), xp.array([x[0, 0], 1.5]), xp.array(x.T), xp.array(x.T, order='C')",
        "xp.asarray(np.ones((2, 3), order='F')), xp.ascontiguousarray(x.T)",
        "x.T.copy(), xp.copy(x.T), x.T.astype(float)",
    ],
)
def test_creation(expression):
    run(expression, sample((3, 5), "int16"))


def test_empty_has_a_shape_and_takes_writes():
    x = la.empty((4, 6), "float32")
    x[:2], x[2:] = 1, 2
    assert_same(x, np.repeat(np.float32([1, 2]), 12).reshape(4, 6))
    assert la.empty_like(x.T).strides == (4, 24)
    assert la.empty(5, bool).numpy().shape == (5,)


VIEWS = [
    "x[1]",
    "x[-1, ::-2]",
    "x[..., None, 1:4]",
    "x[:, 9:]",
    "x[1, 2, 3, ...]",
    "x.T",
    "x.mT",
    "x.transpose(1, 0, 2)",
    "x.reshape(6, -1)",
    "x[:, 1:3].reshape(3, 10)",
    "x[:, 1:3].reshape(-1)",
    "x.T.reshape(-1)",
    "x.T.reshape(20, 3, order='F')",
    "(x.T + 1).T.reshape(-1)",
    "x.ravel()",
    "x[..., ::2].ravel()",
    "x.T.ravel('K')",
    "x.flatten()",
    "xp.swapaxes(x, 0, -1)",
    "xp.moveaxis(x, [0, 1], [-1, 0])",
    "xp.flip(x)",
    "xp.flip(x, 1)",
    "x[:1, :, 2:3].squeeze()",
    "xp.squeeze(x[:1, :1], 1)",
    "xp.expand_dims(x, (0, -1))",
    "x[x[:, 0, 0].argmax()]",
    "x[[2, 0]]",
]


@pytest.mark.parametrize("expression", VIEWS)
def test_a_view_shares_writes_exactly_when_numpys_does(expression):
    def program(xp, x):
        view = eval(expression, {"xp": xp, "x": x})
        earlier = x * 2, view * 2
        view += 100
        x[1] -= 7
        return view, *earlier

    check(program, sample((3, 4, 5)))


@pytest.mark.parametrize(
    "key",
    [
        "[2, 0, -1, 2]",
        ":, [3, 3, 0]",
        "..., np.array([[0, 1], [4, 4]], 'uint8')",
        "1, :, [0, 2]",
        ":, 1, xp.asarray([0, 2])",
        "None, ::-1, [1], 1:",
        "[0, 2], :, [1, 3]",
        "np.array(1)",
        "[]",
        "x > 0",
        ":, np.array([True, False, True, True])",
        "True",
    ],
)
def test_reading_and_writing_through_index_arrays(key):
    def program(xp, x):
        index = eval(f"np.s_[{key}]", {"xp": xp, "np": np, "x": x})
        before = x[index]
        x[index] = xp.arange(before.size).reshape(before.shape)
        x[index] *= 2
        return before

    check(program, sample((3, 4, 5)))


@pytest.mark.parametrize(
    "statement",
    [
        "x[i.T, 0] = v.T",
        "x[i.T, None, i.T % 2] += v.T[..., None]",
        "x[i.T, 0] = v.T.copy()",
        "x[i.T] = v.T[..., None]",
        "x[i[0, ::-1], 0] = v[0, ::-1]",
        "x[i[0, ::-1], i[1, ::-1]] = v[0, ::-1]",
        "x[i[0, ::-1], i[1]] = v[0, ::-1]",
        "x[i[::-1].T, :1] = v[::-1, 0, None]",
        "xp.put_along_axis(x, i[::-1, :3], v[::-1, :3], 0)",
    ],
)
def test_of_several_writes_to_an_element_the_same_stays_as_in_numpy(statement):
    def program(xp, x, i, v):
        exec(statement, {"xp": xp, "x": x, "i": i, "v": v})
        return x

    check(program, np.zeros((3, 3)), sample((8, 20), "int64", seed=1) % 3, normal((8, 20)))


@pytest.mark.parametrize("shape", [(50,), (50, 40), (3000, 3)])
@pytest.mark.parametrize(
    "statement",
    [
        "x[1:] = x[:-1]",
        "x[:-1] += x[1:]",
        "x[...] = x[::-1]",
        "x[1:-1] = x[2:] + x[:-2] - x[1:-1]",
        "x[2:9] = x[3:10] * 2",
        "x[::2] += x[1::2]",
        "x[[1, 2, 3]] = x[:3].copy()",
        "x[:5] = x[[4, 3, 2, 1, 0]]",
        "t = x[0].copy(); x[0] = x[1]; x[1] = t",
        "x[1:] -= x[1:].max(-1, keepdims=True)",
        "x[:2] = [x[1, ...], x[0, ...]]",
        "x[2::-1] = x[0] + 1, x[2, ...], x[1]",
    ],
)
def test_overlapping_writes(statement, shape):
    def program(xp, x):
        exec(statement, {"x": x})
        return x

    check(program, sample(shape))


@pytest.mark.parametrize("rows_of", [lambda x: x, np.asarray], ids=["lazy rows", "NumPy's rows"])
def test_a_list_of_shared_rows_is_written_item_by_item(rows_of):
    want = sample((2, 5))
    x = la.asarray(data := want.copy())
    want[:] = [want[1], want[0]]
    x[:] = [rows_of(x)[1], rows_of(x)[0]]
    np.testing.assert_array_equal(data, want)


@pytest.mark.parametrize("xp", [np, la])
def test_a_list_has_no_more_axes_than_its_destination(xp):
    with pytest.raises(ValueError, match="with a sequence"):
        xp.zeros(2)[:] = [[1, 2]]


@pytest.mark.parametrize("statement", ["x[x > 2] = 0.5", "x.T[::-1][x[0] < 0] = x[1, 1]", "x[1:][x[:-1] < 0] = True"])
def test_a_number_written_through_a_mask(statement):
    def program(xp, x):
        exec(statement)
        return x

    check(program, sample((5, 7), "int16"))


def test_scalars_are_values():
    def program(xp, a):
        first, total = a[0], a.sum()
        alias = total
        first += 1
        total += 1
        a[1] = first
        a[2] = 2.7
        cell = xp.zeros(())
        same = cell
        cell += 1
        halved, kept = a.sum().astype(int), a.sum().copy()
        halved /= 2
        other = kept
        other += 1
        xp.asarray(a, device=a.device)[3] = {3: 30}[xp.arange(5)[3]]
        return first, total, alias, same, halved, kept

    check(program, sample(4, "int32"))


def test_take():
    expression = "xp.take(x, [7, -1]), x.take([[1], [0]], 1), x.T.take([2, 0], axis=1), xp.take(x, 2, 0), x.take(3)"
    run(expression + ", x.take([9, -9], 0, mode='wrap'), x.take([9, -9], 0, mode='clip')", sample((3, 5)))


def test_joining():
    run("xp.concatenate([x, y + 1, x[:0]]), xp.concatenate((x.T, y.T), -1), xp.concatenate([x, y], None)", *XY)
    run("xp.stack([x, y * 2], 1), xp.stack([x.sum(), y.max()]), xp.stack([x], -1, dtype='float32')", *XY)


XY = sample((3, 5), "int8"), sample((3, 5), "float32", seed=1)


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"])
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 2), ()])
def test_reductions_over_any_axes(name, axis):
    if name.startswith("arg") and isinstance(axis, tuple):
        with pytest.raises(TypeError, match=name):
            getattr(la, name)(normal((2, 2, 2)), axis)
        return

    def program(xp, x):
        return getattr(xp, name)(x, axis), getattr(x.transpose(2, 0, 1)[::-1], name)(axis=axis, keepdims=True)

    check(program, np.round(normal((6, 3, 19)), 1), rtol=1e-12)


@pytest.mark.parametrize("dtype", [*DTYPES, "float16"])
def test_reductions_of_each_dtype(dtype):
    expression = "x.sum(1), x[:, :2].prod(1), x.max(0), x.min(), x.argmax(1), x.argmin(0), x.all(1), x.any(0)"
    run(expression, sample((7, 70), dtype))
    run("x.mean(1), x.std(0, ddof=1)", sample((7, 70), dtype), rtol=1e-2 if dtype == "float16" else 1e-6)


@pytest.mark.large
@pytest.mark.parametrize("shape", [(200_001,), (70_001, 3), (5, 70_001), (3001, 37), (6, 500, 41)])
def test_reductions_that_are_cut_into_chunks(shape):
    x = sample(shape)
    for axis in (None, *range(len(shape))):
        run(f"x.sum({axis}), x.argmax({axis}), x.min({axis}) + 0", x)
    x.flat[[x.size // 2, x.size - 5]] = np.nan
    x.flat[7] = np.inf
    run("x.argmin(), x.argmax(0), x.max(), x.sum(0), x.sum(-1)", x)


def test_reductions_of_a_part():
    run("x.sum(1, where=y > 0), y.prod(0, initial=2, where=[True, False] * 2 + [True]), x.max(initial=3)", *XY)
    run("y.min(1, initial=0, where=x > 0), x.any(0, where=y > 5), x.all(where=False), x[:0].max(0, initial=-3)", *XY)
    for mistake, kind in [({"where": [True] * 5}, ValueError), ({"where": np.ones(5, int), "initial": 0}, TypeError)]:
        with pytest.raises(kind, match=r"max.*where"):
            la.max(XY[0], **mistake)


def test_reduction_options():
    run(
        "x.sum(dtype='int8'), x.mean(0, dtype='float32'), x.sum(0, out=y[0]), xp.var(x, correction=1)",
        *XY,
        rtol=1e-6,
    )
    run(
        "x[:0].sum(0), x[:0].prod(), x[:0].all(), x[:0].any(0), x[:0].max(1), x[0, 0].sum(), (y * -0.0).sum()",
        *XY,
    )
    run("xp.full((5, 2), -0.0).sum(1), xp.full(9, -np.inf).argmax(), xp.ones((5, 1)).argmin(1)")


@pytest.mark.parametrize(
    "expression",
    [
        "x[0] @ y",
        "x @ y",
        "y.T @ x.mT",
        "x[0, 0] @ y",
        "x @ y[:, 0]",
        "y[:, 0] @ y[:, 1]",
        "x[:, None] @ (y + xp.ones((3, 1, 1)))",
        "x[..., :0] @ y[:0]",
        "x[0].astype('int8') @ y.astype('float32')",
        "(x > 0) @ (y > 0)",
        "xp.dot(x, y), xp.dot(y.T, x.mT), x.dot(2), xp.dot(y[:, 0], x.mT)",
    ],
)
def test_products(expression):
    run(f"tuple(xp.copy(z + 0, 'C') for z in ({expression},))", sample((2, 6, 5)), sample((5, 7), seed=1))


def test_python_protocols():
    x = la.array([[1.5, 2], [3, 4]]) + 0
    assert (len(x), x.ndim, x.size, x.nbytes, la.shape(x), la.size(x, 1)) == (2, 2, 4, 32, (2, 2), 2)
    assert not x.evaluated
    assert [row.tolist() for row in x] == [[1.5, 2], [3, 4]]
    assert (float(x[0, 0]), int(x[1, 1]), bool(x[0, :1]), x.item(3), round(x[0, 0])) == (1.5, 4, True, 4.0, 2)
    assert (3 in x, 5 in x, [1, 2, 3][x.argmax() - 2]) == (True, False, 2)
    assert (str(x), f"{x.sum():.2f}", repr(x[0])) == (str(x.numpy()), "10.50", "Array([1.5, 2. ])")
    for duplicate in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        duplicate += 1
        assert_same(duplicate, x.numpy() + 1)
