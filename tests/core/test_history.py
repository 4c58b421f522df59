"""One expression on the same stored values gives the same bits, type and error, however often it has run."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from support import normal, real_strides

import lazyarr as la
from lazyarr.core import forget_calls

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


def test_a_long_loop_leaks_no_reference():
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
