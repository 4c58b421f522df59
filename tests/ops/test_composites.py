"""The functions that are compositions of other lazy operations, against NumPy.

A case is an expression in `xp`, which is either library, and `a`, which is each of many arrays. Where NumPy raises, so
must lazyarr.
"""

import re
import warnings

import numpy as np
import pytest
from support import assert_same, check, counting, kinds, normal, real_strides, sample

import lazyarr as la
from lazyarr.linalg import norm

pytestmark = pytest.mark.also_kernels

# The first case of each function is valid for a matrix, and also runs in compiled kernels.
CASES = {
    "outer": ["a, a", "a, [1, 2]", "2.5, a", "a, [1, 2], out=xp.zeros((a.size, 2))"],
    "inner": ["a, a", "a, 2.0", "a, [1, 2, 3]", "a.T, a"],
    "vdot": ["a, a.T", "a, [1, 2, 3]"],
    "vecdot": ["a, a", "a, a, axis=0", "a, [1, 2, 3]", "[1, 2, 3], a, axis=0", "a, [2]", "a, a, axis=2"],
    "tensordot": [
        *("a, a", "a, a.T, 1", "a, a, 0", "a, a, (0, 0)", "a, a.T, ([-1, 0], [0, -1])", "a, [1, 2, 3], 1"),
        *("a, a, ([0], [0, 1])", "a, a, ([], [])"),
    ],
    "kron": ["a, a.T", "a, [1, 2]", "[[1], [2]], a", "a, 2"],
    "trace": ["a", "a, 1", "a, -2, -1, 0", "a, 9", "a, dtype='float32'", "a, 0, 1, 1", "a, 0, 0, 2"],
    "diag": ["a, 1", "a", "a, -2", "a, 7", "a.ravel(), 2", "a, 0.5"],
    "triu": ["a", "a, 1", "a, -1", "a, 9"],
    "tril": ["a", "a, 1", "a, -1", "a, -9"],
    "tri": ["4", "3, 5, 1, a.dtype", "5, 2, -2", "0", "-1", "2, 0"],
    "identity": ["4", "0", "3, a.dtype", "-1", "2.0"],
    "vstack": ["[a, a]", "[a]", "a", "[a, [1, 2, 3]]", "[]", "[a, a], dtype='float32'", "iter([a])"],
    "hstack": ["[a, a]", "a", "[a, 1]", "[]", "[a, a], dtype='int8'", "[a, a], dtype='bool', casting='unsafe'"],
    "dstack": ["[a, a]", "[a]", "[a, a.T]", "[]"],
    "column_stack": ["[a, a]", "[a, [1, 2, 3]]", "[a]", "[]"],
    "append": ["a, a, 0", "a, 1", "a, [[1.5]]", "a, a, -1", "a, []", "a, 1, 0"],
    "roll": [
        *("a, (1, -1), (0, 1)", "a, 1", "a, 0", "a, -7, -1", "a, (1, 2)", "a, 1, (0, 0)", "a, 0, 0", "a, [[1]], 0"),
        "a, (1, 2, 3), (0, 1)",
    ],
    "tile": ["a, (2, 3)", "a, 2", "a, 1", "a, (1, 1, 1, 1)", "a, (2, 1, 1, 2)", "a, 0", "a, ()", "[1], -1"],
    "repeat": ["a, 2, 0", "a, 3", "a, 1", "a, 1, -1", "a, 0", "a, [2], 1", "[1], -1"],
    "pad": [
        *(
            f"a, {width}, {mode!r}"
            for mode in ("reflect", "symmetric", "edge", "wrap", "constant")
            for width in (2, 0, (1, 11), (9, 0), ((0, 1), (5, 2)))
        ),
        *("a, 1, constant_values=7.5", "a, 1, constant_values=(1, 2)", "a, 2, constant_values=((1, 2), (3, 4))"),
        *("a, -1", "a, 1.0", "a, (1, 2, 3)", "a, [[1], [2]]", "a, 1, 'reflect', reflect_type='even'"),
    ],
    "take_along_axis": [
        *("a, xp.argmax(a, 0, keepdims=True), 0", "a, xp.asarray([[0, -1]]), 1", "a, xp.asarray([0, -1]), None"),
        *("a, xp.asarray([0], 'uint8')", "a, xp.asarray([0.0]), 0", "a, xp.zeros((5, 1), int), 1"),
    ],
    "diff": ["a, 2", "a", "a, 0", "a, 5, 0", "a, -1", "a, prepend=0", "a, axis=0, prepend=a, append=1.5", "a, 1, 2"],
    "gradient": [
        *("a, 0.5, edge_order=2", "a", "a, 2, 0.3", "a, axis=-1", "a, xp.asarray(0.1), axis=(1, 0)"),
        *("a, edge_order=3", "a, 1, 2, 3, 4"),
        *("a, np.arange(sum(a.shape[:1])) ** 2, axis=0", "a, xp.arange(sum(a.shape[:1]), dtype='f4') * 3, axis=0"),
        *("a, np.arange(sum(a.shape[-1:])) ** 1.5, axis=-1, edge_order=2", "a, np.arange(99), axis=0"),
    ],
    "isin": [
        *("a, [1, 2.0, np.nan]", "a, a.ravel()[:3], invert=True", "a.T, 1", "1, a.ravel()[:16]"),
    ],
    "meshgrid": [
        *("a, [1, 2]", "a", "", "a, [1, 2], [1.0, 2, 3], indexing='ij'", "a, a, 1, sparse=True"),
        *("a, [1, 2], copy=False", "a, indexing='ji'"),
    ],
    "indices": ["a.shape", "a.shape, 'float32'", "a.shape, 'uint8', True", "(2, -1)", "3"],
    "fromfunction": [
        *("lambda i, j: 10 * i + j, (3, 4)", "lambda *axes: axes, a.shape, dtype=int"),
        "lambda i, scale: i * scale, (5,), scale=2",
    ],
    **{
        name: ["a, 1", "a", "a, -1, keepdims=True", "a, (0, 1)", "a, ()"]
        for name in ("nanmin", "nanmax", "count_nonzero", "ptp")
    },
    **{
        name: ["a, 1", "a", "a, (0, 1), keepdims=True", "a, dtype='float32'", "a, out=xp.zeros(())", *more]
        for name, more in {
            "nansum": ["a, -1"],
            "nanprod": ["a, -1"],
            "nanmean": ["a, dtype=int"],
            "nanvar": ["a, ddof=1", "a, 1, ddof=3", "a, correction=1", "a, ddof=1, correction=1"],
            "nanstd": ["a, ddof=1"],
        }.items()
    },
    "average": [
        *("a, 1, [1, 2, 3, 4], True", "a", "a, weights=xp.ones_like(a)", "a, weights=[1, 2, 3]"),
        *("a, 0, [1, -1, 0]", "a, (1, 0), xp.arange(1, 13).reshape(4, 3), keepdims=True", "a, returned=True"),
    ],
    "isclose": ["a, a.T.T * 1.000001", "a, a, equal_nan=True", "a, 3", "3, a, 0.5", "a, a[::-1], 0, [2]", "1, 1.0"],
    "select": [
        *("[a > 2, a > 0], [a, 0.5], 5", "[a > 0], [1.5]", "[a > 0], [a], xp.nan", "[True], [a]", "[a], [a]"),
        *("[], []", "[a > 0], [a, a]", "[a > 0], [[1, 2, 3]]"),
    ],
    "nan_to_num": ["a", "a, nan=1, posinf=2, neginf=-3", "a.copy(), False"],
    "cov": [
        *("a", "a, a", "a, rowvar=False", "a, a, False", "a, bias=True", "a, ddof=9", "a, ddof=0.5"),
        "a, dtype='float32'",
    ],
    "norm": [
        f"a, {order}, {axis}"
        for order in (None, 1, 2, -1, 0, 3, "xp.inf", "-xp.inf", "'fro'")
        for axis in ("None", "-1", "(1, 0), True")
    ],
    "einsum": [
        *(
            "'ij,kj->ik', a, a",
            "'ii', a",
            "'ii->i', a if a.size else 0",
            "'ji', a",
            "'...', a",
            "'i...->...', a",
            "'...,...', a, a",
        ),
        *("'...i,...i', a, a", "'i...,j...->ji...', a, a", "'ij,ij->', a, a", "'ij,kl->il', a, a", "',...', 2, a"),
        *("'bij,bkj->bik', a, a", "'ijk,ilk->lj', a, a", "'iji->j', a", "'ij,kj,kl,ml->mi', a, a, a, a"),
        *("'ij, ij, j -> i', a, a, [2]", "'ij,jk', a, [[1, 2]]", "'bA,cA', a, a", "'bA', a", "'i,i,i', a, a, a"),
        *("a, [0, 1], a, [2, 1]", "a, [..., 0], [0, ...]", "a, [27, 1]", "a, [52]", "'i,', a", "'i->j', a"),
        *("'i->ii', a", "'i1', a", "'..i', a", "'...->', a", "'ij,ij', a, a.T", "'i'", "'ij->i', a, dtype='float32'"),
        *("'ij->', a, out=xp.zeros(())", "'ij->ji', a, dtype=float", "'ij,kj', a, a, order='F'"),
        *("'ij,kj,kl', a, a, a, optimize='optimal'", "'ij,kj,kl', a, a, a, optimize=['einsum_path', (1, 2), (0, 1)]"),
    ],
}
SLICES = [
    *("0:3, 1:9:2", ":5", "1:2:0.25", "0:1:5j", "0:1:1j", "-1:1:4j, :3", "0:1:0.3, 5:0:-2, :2", ":3,", ":0, :2"),
    *("3:0, :2", "0:1:0, :2", "np.float32(0):np.float32(3), :2"),
]
EXPRESSIONS = {name: [f"xp.{name}({case})" for case in cases] for name, cases in CASES.items()}
EXPRESSIONS["norm"] = [case.removeprefix("xp.") for case in EXPRESSIONS["norm"]]
EXPRESSIONS |= {name: [f"xp.{name}[{key}]" for key in SLICES] for name in ("mgrid", "ogrid")}

GAPS = np.array([[1.0, np.nan, -2, 4], [np.nan] * 4, [np.inf, 0, -np.inf, np.nan]])
ARRAYS = [
    *(sample(shape) for shape in [(), (0,), (1,), (3,), (3, 4), (3, 3), (1, 3), (3, 0), (0, 3), (3, 4, 3)]),
    *(sample((3, 4), dtype) for dtype in ("int8", "uint8", "int64", "float32")),
    sample((3, 4)) > 0,
    sample((3,)) > 0,
    sample((4, 3)).T,
    GAPS,
    GAPS.astype("float32"),
    np.array(np.nan),
]
OWN_STRIDES = re.compile(r"einsum|inner\(a, 2")
GIVES_VIEWS = re.compile(r"diag\(|diff\(a, 0|einsum\([^a]*a(\)| if)|einsum\(a, \[[^a]*$|dtype=float\)|copy=False")


def run(expression, xp, a):
    with warnings.catch_warnings(action="ignore"):
        value = eval(expression, {"xp": xp, "np": np, "a": a, "norm": norm if xp is la else np.linalg.norm})
    return list(value) if isinstance(value, tuple | list) else [value]


def compare(expression, data):
    context = f"{expression} for {data.dtype} {data.shape}"
    try:
        wanted = run(expression, np, data.copy("K"))
    except Exception as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        with pytest.raises(kind):
            la.eval(*run(expression, la, la.array(data)))
            pytest.fail(f"{context} should raise {error!r}")
        return
    a = la.array(data)
    results = run(expression, la, a)
    for got, want in zip(results, wanted, strict=True):
        got = la.array(got) if type(got) is np.bool else got  # of Python's numbers alone
        assert_same(got, want, 1e-6 if got.dtype == "float32" else 1e-13 if got.dtype.kind == "f" else 0, context)
        if not OWN_STRIDES.search(expression):
            assert real_strides(got) == real_strides(np.asarray(want)), context
        if got.ndim and not GIVES_VIEWS.search(expression):
            got[...] = 1
    assert_same(a, data, context=context)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_results_and_errors_are_numpys(name, default_mode):
    with la.use_device("numpy"):
        for expression in EXPRESSIONS[name]:
            for data in ARRAYS:
                compare(expression, data)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_recording_runs_nothing_and_kernels_agree(name):
    data, expression = normal((3, 4)), EXPRESSIONS[name][0]
    a = la.array(data) * 2
    with counting() as counts:
        results = run(expression, la, a)
    assert counts.kernels_launched <= (name == "average")  # which checks the sum of its weights
    assert (counts.host_steps, a.evaluated) == (0, False)
    assert "host" not in kinds(*results)
    la.eval(*results)
    for got, want in zip(results, run(expression, np, data * 2), strict=True):
        assert_same(got, want, 1e-12)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_lists_are_taken_as_arrays(name, default_mode):
    data = sample((3, 4)).tolist()
    expression = re.sub(r"\ba(?=\.| >)", "np.array(a)", EXPRESSIONS[name][0])
    for got, want in zip(run(expression, la, data), run(expression, np, np.array(data)), strict=True):
        assert_same(got, want, 1e-12)


@pytest.mark.parametrize(
    "expression",
    [
        "xp.outer(a[0], a[1])",
        "xp.triu(a) + xp.diag(a[0]) + xp.identity(8)",
        "xp.vecdot(a, a)",
        "xp.einsum('ij,ij->i', a, a)",
        "xp.diff(a, 2)",
        "xp.hypot(*xp.meshgrid(a[0], a[1]))",
        "xp.nanmean(a, 1)",
        "xp.select([a > 1, a > 0], [a, -a])",
        "norm(a, axis=1)",
    ],
)
def test_compositions_fuse_into_one_kernel(expression):
    assert kinds(run(expression, la, la.array(normal((8, 8))))[0] + 1) == ["kernel"]


def test_a_dense_grid_is_not_stored():
    y, x = la.mgrid[:300, :300]
    assert la.plan(la.hypot(y, x)).peak_bytes < y.nbytes * 1.1


def test_random_einsums_are_numpys(default_mode):
    rng = np.random.default_rng(0)
    for seed in range(300):
        extents = dict(zip("abcdE", rng.integers(1, 4, 5), strict=True))
        terms = ["".join(rng.choice(list(extents), rng.integers(4))) for _ in range(rng.integers(1, 5))]
        dtype, arrays = rng.choice(["int8", "int64", "float64", "bool"]), []
        for term in terms:
            broadcast = rng.choice(list(extents))
            leading = [(), (2,), (3, 1), (1, 2)][rng.integers(4)]
            arrays.append(
                sample((*leading, *(1 if each == broadcast else extents[each] for each in term)), dtype, seed)
            )
        used = sorted(set("".join(terms)))
        output = "->" + "".join(rng.permutation(used)[: rng.integers(len(used) + 1)]) + "..." if seed % 3 else ""
        text = ",".join("..." + term for term in terms) + output
        assert_same(la.einsum(text, *arrays), np.einsum(text, *arrays), 1e-13, text)


def test_einsum_contracts_through_matmul_in_a_cheap_order():
    a, v = la.array(normal((200, 200))), la.array(normal(200))
    assert kinds(la.einsum("ij,jk->ik", a, a)) == ["library"]
    value = la.einsum("ij,jk,k->i", a, a, v)
    assert kinds(value) == ["library"] * 2
    assert value._cell.node.parents[0].size + value._cell.node.parents[1].size == a.size + v.size


def test_views_share_writes_where_numpys_do(default_mode):
    a = la.zeros((3, 3))
    diagonal = la.diag(a)
    la.einsum("ii->i", a)[...] = [1, np.nan, 3]
    assert la.nan_to_num(a, copy=False, nan=2) is a
    assert_same(diagonal, [1.0, 2, 3])
    with pytest.raises(ValueError, match="read-only"):
        diagonal[0] = 0


@pytest.mark.parametrize(
    "expression",
    [
        *("xp.pad(a, 1, 'mean')", "xp.pad(a, 1, lambda *_: None)", "xp.pad(a, 1, 'reflect', reflect_type='odd')"),
        *("xp.repeat(a, [True], 0)", "xp.isin(a, range(17))"),
        *("xp.cov(a, fweights=[1, 2, 3])", "xp.nan_to_num(np.ones(3), False)"),
    ],
)
def test_other_forms_are_left_to_numpy(expression):
    with counting() as counts:
        got = run(expression, la, la.array(sample((3, 3))) * 2)
    assert counts.host_steps == 1
    np.testing.assert_array_equal(got, run(expression, np, sample((3, 3)) * 2))


@pytest.mark.parametrize("name", CASES)
def test_errors_begin_with_the_functions_name(name, default_mode):
    for expression in EXPRESSIONS[name]:
        for data in (sample(()), sample(3), sample((3, 4))):
            try:
                run(expression, la, la.array(data))
            except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
                if data.ndim or "[::-1]" not in expression:  # else it is the case's own indexing that fails
                    assert str(error).startswith(f"{name}: "), expression


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_roll_and_pad_fuse_into_their_readers(dtype, any_kernels):
    def program(xp, x):
        shifted = xp.roll(x, 1, 0) + xp.roll(x, -1, 1) + xp.roll(x, (2, 35), (0, 1)) - x
        return shifted, xp.pad(x, ((1, 2), (3, 40)), constant_values=(1, 2)) * 2, xp.pad(x.T, 2, "edge") + 1

    data = sample((9, 131), dtype)
    assert [kinds(each).count("kernel") for each in program(la, la.array(data))] == [1, 1, 1]
    check(program, data)
    check(lambda xp, x: (xp.pad(x, 20, "reflect"), xp.pad(x, 5, "wrap")), data)


@pytest.mark.parametrize(
    "expression",
    [
        "xp.concatenate([xp.array([2**62 + 1]), a[0]], out=xp.zeros(5, int), casting='unsafe')",
        "xp.stack([xp.array([2**62 + 1]), a[0, :1]], out=xp.zeros((2, 1), int), casting='unsafe')",
        "xp.array([xp.ones(2, 'i1'), xp.ones(2, 'u1'), xp.ones(2, 'f2')])",
        "xp.round(a * 1e-22, 25), xp.round(a * 1e-90, 100), xp.round(a * 1e40, -25), xp.round(a, 400)",
        "xp.linalg.matrix_power(a, 3), xp.linalg.matrix_power(a, -3)",
        "xp.triu(a, np.uint8(0)), xp.tril(a, 0.5), xp.triu(a, 0.5), xp.tri(3, 4, -1.5)",
        "xp.fft.fftfreq(np.int8(127))",
        "xp.std(xp.array([1, 2, 9]), dtype=int), xp.nanstd(xp.array([1, 2, 9]), dtype=int)",
        "xp.sum(xp.full(2, 60000, 'f2'), initial=-60000), xp.prod(xp.full(2, 300, 'f2'), initial=0.001)",
    ],
)
def test_rare_arguments_give_numpys_bits(expression, default_mode):
    data = normal((4, 4))
    for got, want in zip(run(expression, la, la.array(data)), run(expression, np, data), strict=True):
        assert_same(got, want)


def test_a_frames_size_may_be_a_narrow_integer():
    spectrum = la.signal.stft(normal(600), 200)
    assert_same(la.signal.stft(normal(600), np.uint8(200)), spectrum)
    assert_same(la.signal.istft(spectrum, np.uint8(200)), la.signal.istft(spectrum, 200))
