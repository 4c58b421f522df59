"""One expression on the same stored values gives the same bits, type and error, however often it has run."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from support import normal, real_strides

import lazyarr as la
from lazyarr.core import fall_back, forget_calls

ROUNDS = 20  # past the visits after which a line is in a loop
UNARY = "sin cos tan exp log log1p expm1 tanh arctan sqrt abs square floor rint sign cbrt isnan negative reciprocal"
BINARY = "add subtract multiply divide power hypot arctan2 maximum fmin remainder floor_divide less equal logaddexp"
OF_ONE_ARRAY = """
    sum prod mean var std max min argmax argmin any all cumsum cumprod count_nonzero sort argsort diff ravel flip copy
    transpose squeeze tril triu zeros_like ones_like linalg.norm fft.fft median round
"""
EXPRESSIONS = [
    *(f"la.{name}(a)" for name in (UNARY + OF_ONE_ARRAY).split()),
    *(f"la.{name}({operands})" for name in BINARY.split() for operands in ("a, b", "a, 3", "0.3, a[0]")),
    *(f"a {operator} {other}" for operator in ("+", "*", "/", "//", "%", "<") for other in ("b[0]", "2", "300", "1.5")),
    *(f"a ** {power}" for power in ("2", "0.5", "-1", "3", "1", "0", "2.0", "b", "np.float32(2)")),
    *(f"a.{name}({axis})" for name in ("sum", "mean", "max", "argmin", "cumsum", "std") for axis in (0, 1)),
    *(
        "la.arange(len(b)) @ b",
        "a.astype('f4') @ b[0]",
        "(a != 0).T @ b",
        "a[0, :0] @ b[1, :0]",
        "la.dot(a[:, :0], b[:0])",
    ),
    *("a @ b.T", "a.T @ b", "a[0] @ b[1]", "a @ b[0]", "a[:, 0] @ b", "a.dot(a.T)", "la.outer(a[0], b[:, 1])"),
    *("la.sin(a * 3 + b).sum()", "(a * b).sum(1)", "la.exp(-(a**2)).mean(0)", "la.linalg.norm(a[0] - b[1])"),
    *("la.where(a > b, a, 0)", "la.where(a > 0, 1, 2.5)", "la.clip(a, 0, 1)", "a.clip(b, 2)", "la.roll(a, 2, 1)"),
    *("la.concatenate([a, b])", "la.stack([a[0], b[0]], 1)", "la.hstack([a, b])", "la.append(a, 1)"),
    *(
        "a[[2, 0, 2]]",
        "a[la.array([2, -1])]",
        "a[np.array([99])]",
        "a[:, [1, 1]]",
        "a[a > b]",
        "a[[0, 1], [1, 99]]",
        "a.take([1, 4])",
        "a[a.argmax() % 3]",
    ),
    *("(a * -0.0).sum(0)", "(a * -0.0)[:1].sum()", "a.min(axis=-1)", "a.max(2)", "a.reshape(1, -1, 1).sum(axis=1)"),
    *("a == None", "a != 'x'", "a[..., [1, 2]]", "a[[1], ...]", "a.repeat(2, 0)", "la.add(a, b[0], out=a)"),
    *("la.multiply(a, 1.5, out=b)", "la.full(2, -1.0, 'u1')", "la.full_like(a, np.nan)", "a.__iadd__(np.ones(1) / 3)"),
    *("a[0][la.array(1)]", "a[np.array(1), 0]", "a[0][np.array(1), ...]"),
    *("a.astype('float32')", "a.astype(int)", "a.reshape(-1)", "a.flatten()", "la.array(a)", "a.copy()", "-a", "~a"),
    *("a.sum() * 0.1", "la.exp(a.mean())", "a.max() ** 2", "a / a.sum()", "a.sum(keepdims=True)", "a + np.ones(1)"),
    *("la.linalg.solve(a[:3, :3], b[0, :3])", "la.linalg.det(a[:3, :3])", "la.searchsorted(la.sort(a[0]), b[0])"),
    *("la.full(3, 2.5)", "la.eye(3)", "la.arange(5)", "la.array([a[0, 0], 1])", "la.full_like(a, 7)", "a + b.T"),
]
WRITES = [
    *("a += b", "a *= 0.3", "a[1:] -= a[:-1]", "a /= b[0]", "a **= 2", "a[0] = b[1] * 2", "a[:, 1] = 300", "a //= 2"),
    *("a[...] = a[::-1]", "a[a > b] = 1", "a[[0, 0, 1]] += 1", "a[1, 2] = b.sum()", "a[0] = [1.5]", "a[0] = 1j"),
    *("a[0, 0] = np.uint64(2**63)", "a[0] = np.float64('nan')", "a[[0]] = np.uint64(2**63)"),
    *("a[0] = None", "a[0, 0] = '1'", "a[[1, 0]] = a[1]", "kept = a.numpy(); a[1:] = 2"),
    "i = la.array([[0, 1], [1, 0], [0, 0]]).T; a[0][i] += b[:2, :3]",
]
# Calls, with " ; " between them. Those that end in a semicolon write to `a`.
CALLS = """
a + [1] ; a[0, :2] * (1, 2.5) ; la.exp([1, 2]) ; la.dot(a[:, :2], [1, 2]) ; a[:, :2] @ [1, 2] ; a[:, :2] + [[1], 2]
la.exp(a.T) ; a.T * b.T ; a.T + b.T.copy() ; a.T * b[:, 0] ; a.T - b[:1].T ; la.hypot(a.T, 2)
la.sin(np.ones((2, 3)).T) ; a.real * 2 ; a.imag + b.real ; a.conj() ; la.angle(a) ; la.divmod(a, 3) ; la.modf(a[1])
la.add(a, b, dtype=complex) ; a[:0] * 2 ; a[:0] ** 2 ; la.sqrt(a[:0]) ; a[:0] + b ; a[:0].sum(0) ; a[:0].max()
la.concatenate([a[:0], b]) ; a[:0].copy() ; a[a != a][:0] ; a[la.zeros(len(a), bool)] ; la.zeros(0)
a[:0].reshape(0, 2) ; a[:0] > 1 ; la.nonzero(a[:0]) ; a[[]] ; a.sum(0, keepdims=True) ; a.mean(axis=1, keepdims=True)
a.argmax(keepdims=True) ; a.T.sum(1) ; a.T.argmin() ; a.any(0) ; a[:, 1].sum() ; a[1:4, 2:6].mean(0) ; a[1:].prod(1)
a.all(axis=1, keepdims=True) ; a.sum((0, 1)) ; a.sum(0, axis=0) ; a[1].std() ; a[1:, 1:].var(1, ddof=1) ; a[:, 2].var()
la.std(a, 0, keepdims=True) ; a.sum(initial=1) ; la.ptp(a, 0) ; la.mean([1.5, 2]) ; la.sum([1, 2]) ; la.max([1, 2])
la.median(a, 1) ; la.percentile(a, 30) ; la.quantile(a[1], [0, 0.5]) ; la.linalg.norm(a, axis=1) ; la.linalg.norm(a[1])
la.linalg.norm(a[1:, 1], 1) ; la.nanmean(a, 0) ; la.nanmax(a[2]) ; la.average(a, 0) ; la.trace(a) ; la.cov(a)
la.histogram(a, 4) ; la.count_nonzero(a, 0) ; la.cumsum(a[1:], 1) ; la.add.reduce(a) ; la.maximum.accumulate(a, 1)
la.subtract.outer(a[1], b[:, 1]) ; la.hypot.reduce(a[1]) ; la.einsum('ij,ij->i', a, b) ; la.einsum('ij,j', a[1:], b[1])
la.einsum('ii->i', a[:3, :3]) ; la.inner(a[1], b[:, 1:2].T[0, :1]) ; la.dot(a[1], b[1].astype(int))
a[None, :, :7] @ b[:7] ; a[1:, None] @ b.T ; la.dot(a[None], b.T) ; la.tensordot(a, b) ; la.cross(a[1, :3], b[2, :3])
la.cross(a[:, 1:4], b[1, :3]) ; la.kron(a[:2], b[:2]) ; la.vdot(a, b) ; la.outer(a, 2)
la.linalg.eigh(a[:3, :3].copy()) ; la.linalg.svd(a) ; la.linalg.qr(a) ; la.linalg.pinv(a)
la.linalg.slogdet(a[:2, :2] * 1) ; la.fft.fft2(a) ; la.fft.rfft(a[1]) ; la.fft.irfft(a) ; la.fft.ifft(a, 5, 0)
la.fft.fftshift(a) ; la.fft.fftfreq(5, 0.1) ; la.zeros((2, 3), order='F') ; la.ones(5000) ; la.ones((300, 300))
la.eye(3, 4, 1) ; la.identity(2) ; la.tri(3) ; la.diag(a[1]) ; la.arange(0, 1, 0.1) ; la.arange(2, 9, 3, a.dtype)
la.linspace(0, 1, 7) ; la.linspace(a[0], b[0], 3) ; la.zeros(-1) ; la.ones([]) ; la.array(2.5)
la.linspace(1, 9, 4, False, True) ; la.linspace(0, 9, 5, dtype=int) ; la.meshgrid(a[1], b[:, 1]) ; la.indices((2, 3))
la.zeros_like(a, shape=(2, 2)) ; la.full_like(a, 3, order='C') ; la.array([a[0], b[1]]) ; la.array([[1, 2.5], [3, 4]])
la.asarray(a) ; la.ascontiguousarray(a) ; a[1].reshape(1, -1) ; a[1:].ravel() ; a[2:].transpose(1, 0) ; la.diag(a[1:])
la.broadcast_to(a[1], (2, a.shape[1])) ; la.split(a[1:5], 2) ; la.atleast_3d(a[1:]) ; la.rot90(a) ; a[1:].diagonal()
la.tile(a, 2) ; la.tile(a[1], (2, 1)) ; la.tile(a, 1) ; la.repeat(a[0, :2], [1, 2]) ; la.dstack([a, b])
la.stack((a, b), -1) ; la.pad(a, 1) ; la.pad(a, ((1, 0), (2, 3)), 'reflect') ; la.pad(a[1], 2, constant_values=1)
la.pad(a, 1, 'maximum') ; la.gradient(a) ; la.gradient(a[1], 0.5) ; la.round(a, 1) ; a[1].round() ; la.round(2.675, 2)
la.round(a * 99, -1) ; la.round(a.max(), 3) ; la.clip(3, 0, 1.5) ; la.nan_to_num(a) ; la.sinc(a[1]) ; a.clip(max=1)
la.isclose(a, b, 1) ; la.allclose(a, a) ; la.select([a > b], [a], 2) ; la.where(a > b) ; la.where(a[1], 1, b[1])
la.take_along_axis(a, la.argsort(b, 1), 1) ; a.take(la.array([1, 0]), 1) ; a[la.array([1, -1]), la.array([0, 2])]
a[a[:, 0] > b[:, 0]] ; a[:, a[0] > b[0]] ; a[la.array([0, 99]), la.array([0, 1])] ; a[la.array([True])] ; a[:, [1, 3]]
a.nonzero() ; la.argwhere(a > b) ; la.flatnonzero(a) ; la.unique(a, return_counts=True) ; la.convolve(a[0], b[:, 0])
la.fliplr(a) ; la.trim_zeros(a[1]) ; la.real_if_close(a) ; la.array_equal(a, b) ; la.delete(a, 1, 0) ; la.r_[a[0], 1]
la.unravel_index(la.array([3, 5]), (2, 3)) ; la.isin(a, b) ; la.bincount(a[0]) ; la.polyval(a[0, :2], b[1]) ; a.item(3)
la.random.default_rng(0).normal(abs(a)) ; la.random.default_rng(0).random(3) ; la.random.RandomState(0).permutation(a)
la.multiply(a, 2, a); ; la.negative(b, a); ; la.add(a, 1, out=a, where=a > b); ; la.add(a[1], b[1], out=(a[2],));
a[1].fill(3); ; la.fill_diagonal(a, 1); ; la.copyto(a, b); ; la.copyto(a[1:], a[:-1], where=True); ; la.put(a, [1], 2);
la.putmask(a, a > b, b); ; la.random.default_rng(0).shuffle(a); ; la.add.at(a, [0, 0, 1], b[0]);
la.add.at(a, [99], 1); ; la.maximum.at(a, ([0, 0], [1, 1]), 2); ; la.negative.at(a, [0]); ; a[a > b] = a[a > b][::-1];
a[a[:, 0] > 0] = b[0]; ; a[la.array([1, 1, 0])] = b[:3]; ; a[la.array([0, 1]), la.array([1, 0])] = 300;
a[0][la.arange(5)] = a[0, 4::-1]; ; a[la.zeros(a.shape, bool)] += 1; ; a[0, :2] += [1, 1]; ; a[a > b] = np.float32(1.5);
a += b.real;
la.array([1, 2.5]) ; la.array([1, 2]) ; la.array([2**40, 0.5]) ; la.linalg.norm(a.T, keepdims=True)
la.linalg.norm([3, 4])
"""
LAYOUTS = {"dense": lambda x: x[:7].copy(), "strided": lambda x: x[::-2, 1::2], "turned": lambda x: x[:7].copy().T}


def outcome(code, layout, data):
    names = {"la": la, "np": np} | {name: layout(la.array(each)).eval() for name, each in zip("ab", data, strict=True)}
    try:
        got = eval(code, names)
        got = names["a"] if got is None else got
        is_view = isinstance(got, la.Array) and got._cell is names["a"]._cell
        values = np.asarray(got)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return type(error)
    values = np.where(values == values, values, 0) if values.dtype.kind in "fc" else values, values != values
    return (
        type(got),
        got.__class__,
        got.shape,
        got.dtype,
        real_strides(got),
        is_view,
        *map(bytes, map(np.atleast_1d, values)),
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "complex128", "int64", "uint8", "bool"])
def test_a_small_expression_is_the_same_in_a_loop(dtype, layout):
    data, changed = [(normal((14, 38), seed=seed) * (3 + 1j)).astype(dtype) for seed in (0, 1)], []
    for text in EXPRESSIONS + WRITES:
        forget_calls()
        code = compile(text, "<test>", "exec" if text in WRITES else "eval")
        first, *later = (outcome(code, LAYOUTS[layout], data) for _ in range(ROUNDS))
        changed += [text] * any(each != first for each in later)
    assert not changed, "; ".join(changed)


def outcomes(code, xp, layout, data):
    """For each result: its kind, whether it is a view of `a`, and its value."""
    names = {"la": xp, "np": np} | {name: layout(xp.array(each)) for name, each in zip("ab", data, strict=True)}
    la.eval(names["a"], names["b"])
    try:
        got = eval(code, names)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        return [([type(error)], None, np.zeros(0))]
    results = [names["a"]] if got is None else got if isinstance(got, tuple | list) else [got]
    return [
        (
            [isinstance(got, list), np.isscalar(x) or isinstance(x, np.generic), *traits(xp, x, names["a"])],
            type(x),
            np.array(x),
        )
        for x in results
    ]


def traits(xp, x, a):
    if not getattr(x, "ndim", 0) or not x.size:
        return np.shape(x), np.array(x).dtype
    return x.shape, x.dtype, real_strides(x), x.flags.writeable, xp.may_share_memory(x, a)


def bits(outcome):
    return [(*known, (x != x).tobytes(), np.where(x == x, x, x.dtype.type(0)).tobytes()) for *known, x in outcome]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "complex128", "int64", "uint8", "bool"])
def test_a_small_call_is_numpys_and_the_same_in_a_loop(dtype, layout):
    data, changed, wrong = [(normal((14, 38), seed=seed) * (3 + 1j)).astype(dtype) for seed in (0, 1)], [], []
    for text in " ; ".join(CALLS.strip().splitlines()).split(" ; "):
        forget_calls()
        code = compile(text, "<test>", "exec" if text.endswith(";") else "eval")
        first, *later = (outcomes(code, la, LAYOUTS[layout], data) for _ in range(ROUNDS))
        changed += [text] * any(bits(each) != bits(first) for each in later)
        wanted, tolerance = (
            outcomes(code, np, LAYOUTS[layout], data),
            {"float16": 0.1, "float32": 1e-3}.get(dtype, 1e-9),
        )
        wrong += [text] * (
            [known for known, *_ in first] != [known for known, *_ in wanted]
            or not all(np.allclose(x[2], y[2], tolerance, tolerance, True) for x, y in zip(first, wanted, strict=True))
        )
    assert not changed + wrong, f"changed: {' ; '.join(changed)}\nwrong: {' ; '.join(wrong)}"


@pytest.mark.parametrize(
    "text", ["la.exp(a * b).sum()", "la.sin(a).mean(0) @ b.T", "a.std(1) ** 1.5", "la.log(abs(a[0])) + b.sum(0)"]
)
def test_a_large_expression_is_the_same_in_a_loop(text):
    data, code = [normal((14, 3000), seed=seed) for seed in (0, 1)], compile(text, "<test>", "eval")
    first, *later = (outcome(code, LAYOUTS["dense"], data) for _ in range(ROUNDS))
    assert isinstance(first, tuple) and all(each == first for each in later)


def test_the_rounds_reach_both_ways():
    a = la.array(normal(9))
    assert [(a + 1).evaluated for _ in range(ROUNDS)] == [False] * 16 + [True] * (ROUNDS - 16)


@pytest.mark.slow
@pytest.mark.parametrize("cost_of_a_plan", [0, 1 << 50], ids=["by plans", "unfused"])
def test_a_long_loop_leaks_no_reference(cost_of_a_plan, monkeypatch):
    monkeypatch.setattr("lazyarr.core.hooks.start_cost", cost_of_a_plan)
    small, large, number, key = la.array(normal((8, 8))), la.array(normal(5000)), 1.25, [1, 2]

    def loop(rounds):
        for _ in range(rounds):
            small[1] = la.sin(small[2] * number) + small[3, 4] * (small @ small)[0].max() / 1e9
            small[key, 0] += small.sum(0)[key] * 0
            float(la.where(large > 0, la.roll(large, 1) * number, 0)[1:].sum())
            large[1:] -= 0
            with pytest.raises(IndexError):
                small[9]
        gc.collect()
        watched = small, large, number, key, small.dtype, la.Array, np.ndarray, la.sin
        return tracemalloc.get_traced_memory()[0], list(map(sys.getrefcount, watched))

    tracemalloc.start()
    try:
        (before, held), (after, still_held) = loop(2100), loop(2100)
    finally:
        tracemalloc.stop()
    assert after - before < 16 * 2100  # no object is that small
    assert all(now - then < 100 for then, now in zip(held, still_held, strict=True))


@pytest.mark.parametrize(
    "line", ["xp.expand_dims(x, 0)", "xp.broadcast_to(x, (3, *x.shape))", "xp.stack([x, x])", "x.reshape(1, *x.shape)"]
)
@pytest.mark.parametrize("length", [3, 5000])
def test_a_repeated_call_may_give_more_axes_than_the_core_handles(line, length):
    data = np.arange(2.0 * length).reshape(2, *[1] * (la.core.MAX_AXES - 2), length)
    code, x = compile(line, "line", "eval"), la.array(data)
    for _ in range(20):
        np.testing.assert_array_equal(
            eval(code, {"xp": la, "x": x}) + 1, eval(code, {"xp": np, "x": data}) + 1, strict=True
        )


@pytest.mark.slow
def test_a_kernel_may_have_over_a_thousand_words_of_arguments():
    """Each operand has its own stride on each axis."""
    data = np.arange(2.0**13).reshape((2,) * 13)
    flips = [tuple(axis for axis in range(13) if 2731 * k >> axis & 1) for k in range(20)]
    for start in range(2):  # by the plan, and then by its executable
        total = sum(la.flip(la.array(data + start), axes) for axes in flips)
        assert max(len(step.work.sizes) + len(step.work.places) for step in la.plan(total).steps) > 1024
        np.testing.assert_array_equal(total.eval(), sum(np.flip(data + start, axes) for axes in flips))


def test_a_range_too_long_for_len_is_the_same_bad_index_in_a_loop():
    x = la.array([1.0, 2.0])
    for _ in range(ROUNDS):
        with pytest.raises(IndexError):
            x[range(10**30)]


def test_a_fallback_may_give_views_of_one_array_of_strings():
    def rows():
        return list(np.array([["a", "b"], ["c", "d"]], order="F"))

    assert [row.tolist() for row in fall_back(rows, (), {}, True)] == [["a", "b"], ["c", "d"]]
