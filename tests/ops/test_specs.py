"""OCANNL's notation, against plain loops over every label."""

import itertools
import random
import re

import numpy as np
import pytest
from support import assert_same, counting, kinds, normal, sample

import lazyarr as la

pytestmark = pytest.mark.also_kernels

# A spec, the operands' shapes, the labels' sizes, the result's shape, and each one's index as Python.
CASES = [
    ("ij;jk=>ik", [(3, 4), (4, 5)], "i=3,j=4,k=5", (3, 5), "i,j ; j,k ; i,k"),
    ("b|i->o;b|i=>b|o", [(2, 3, 4), (2, 4)], "b=2,o=3,i=4", (2, 3), "b,o,i ; b,i ; b,o"),
    ("...|i->o; ...|i => o->...", [(2, 1, 3, 4), (2, 1, 4)], "b=2,o=3,i=4", (3,), "b,0,o,i ; b,0,i ; o"),
    ("..v..ij;..v..=>j..v..", [(2, 3, 4, 5), (2, 3)], "a=2,b=3,i=4,j=5", (5, 2, 3), "a,b,i,j ; a,b ; j,a,b"),
    ("row, col; col => row", [(3, 4), (4,)], "r=3,c=4", (3,), "r,c ; c ; r"),
    ("ii_;_2=>i", [(3, 3, 2), (4, 5)], "i=3,p=2,q=4", (3,), "i,i,p ; q,2 ; i"),
    ("i;j=>2ii", [(3,), (2,)], "i=3,j=2", (3, 3, 3), "i ; j ; 2,i,i"),
    ("2*i+1;i=>3*i+2", [(8,), (4,)], "i=4", (12,), "2*i+1 ; i ; 3*i+2"),
    ("b, 2*o+3*k; k => b, o", [(2, 13), (3,)], "b=2,o=4,k=3", (2, 4), "b,2*o+3*k ; k ; b,o"),
    ("o<+k, p<+l, c; k, l, c, f => o, p, f", [(5, 4, 2), (2, 3, 2, 3)], "o=4,p=2,k=2,l=3,c=2,f=3", (4, 2, 3),
     "o+k,p+l,c ; k,l,c,f ; o,p,f"),
    ("2*o=+k; k => o", [(8,), (3,)], "o=4,k=3", (4,), "2*o+k-1 ; k ; o"),
    ("o=+2*k; k => o", [(5,), (4,)], "o=5,k=4", (5,), "o+2*k-3 ; k ; o"),
    ("o=+k; k => o", [(5,), (4,)], "o=5,k=4", (5,), "o+k-2 ; k ; o"),
    ("o; k => 3*o+k", [(4,), (2,)], "o=4,k=2", (11,), "o ; k ; 3*o+k"),
    ("3^a^1, j; j => 2^a", [(9, 2), (2,)], "a=5,j=2", (7,), "3+a,j ; j ; 2+a"),
    ("a^b; a => a", [(7,), (3,)], "a=3", (3,), "a ; a ; a"),
]  # fmt: skip
OVERLAPPING = [
    ("o; k => o+k", [(4,), (3,)], "o=4,k=3", (6,), "o ; k ; o+k"),
    ("o; k => 2*o=+k", [(4,), (5,)], "o=4,k=5", (8,), "o ; k ; 2*o+k-2"),
]


def by_loops(arrays, sizes, shape, indices, combine, largest=False):
    sizes, result = eval(f"dict({sizes})"), np.full(shape, -np.inf if largest else 0.0)
    for values in itertools.product(*map(range, sizes.values())):
        *places, place = (eval(f"{each},", dict(zip(sizes, values, strict=True))) for each in indices.split(";"))
        inside = [
            all(0 <= i < n for i, n in zip(at, x.shape, strict=True))
            for x, at in zip([*arrays, result], [*places, place], strict=True)
        ]
        terms = [x[at] if ok else -np.inf if largest else 0 for x, at, ok in zip(arrays, places, inside, strict=False)]
        if inside[-1]:
            result[place] = max(result[place], combine(terms)) if largest else result[place] + combine(terms)
    return result


@pytest.mark.parametrize("case", CASES + OVERLAPPING, ids=lambda case: case[0])
def test_each_algebra(case, any_mode):
    spec, shapes, *loops = case
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    a, b = (la.array(x.T.copy()).T for x in arrays)
    assert_same(la.einsum(spec, a, b) + 0, by_loops(arrays, *loops, np.prod) + 0)
    assert_same(la.outer_sum(spec, a, b) + 0, by_loops(arrays, *loops, sum) + 0)
    if case in OVERLAPPING:
        with pytest.raises(ValueError, match="overlap"):
            la.tropical(spec, a, b)
    else:
        assert_same(la.tropical(spec, a, b) + 0, by_loops(arrays, *loops, sum, largest=True) + 0)


@pytest.mark.parametrize("case", CASES + OVERLAPPING, ids=lambda case: case[0])
def test_the_derivative_is_the_transpose(case, default_mode):
    spec, shapes, _, shape, _ = case
    a, b, g = (normal(each, seed=seed) for seed, each in enumerate([*shapes, shape]))
    value, pull = la.vjp(lambda a, b: la.einsum(spec, a, b), a, b)
    for x, cotangent in zip((a, b), pull(g), strict=True):
        assert float((x * cotangent).sum()) == pytest.approx(float((value * g).sum()))


def test_pooling_and_sizes(any_mode):
    x = -abs(sample((2, 6), "int32")) - 1
    padded = np.pad(x, ((0, 0), (1, 1)), constant_values=-99)
    assert_same(
        la.einmax("b, 2*o=+k => b, o", x, sizes={"k": 3}), np.stack([padded[:, i : i + 3].max(1) for i in (0, 2, 4)], 1)
    )
    assert_same(la.einmax("...|2*o+k => ...|o", x, sizes={"k": 2}), x.reshape(2, 3, 2).max(2))
    assert_same(la.einmax("ij->j", x), x.max(0))
    assert_same(
        la.einsum("ij=>j..more..k", x, sizes={"k": 2, "more": (1,)}), x.sum(0, "int32").repeat(2).reshape(6, 1, 2)
    )
    assert_same(la.einsum("...=>0", x), x.sum(None, "int32", keepdims=True)[0])
    assert la.einsum_sizes("..b.., 2*o+k, _; k => o", np.ones((7, 8, 9, 1)), np.ones(3)) == {
        "o": 4,
        "k": 3,
        "b": (7, 8),
    }


def test_joins(any_mode):
    a, b, c = sample((2, 3)), sample((4, 3), seed=1), sample((4, 2), seed=2)
    assert_same(la.einsum("a, ...; b, ... => a^b, ...", a, b), np.concatenate([a, b]))
    assert_same(la.einsum("a^b, j => b^a, j", b, sizes={"a": 1}), np.roll(b, -1, 0))
    assert_same(la.einsum("a; b; j => a^b, j", a[0], c[0], b[0]), np.outer(np.r_[a[0], c[0]], b[0]) + 0, 1e-15)
    assert_same(la.einsum("a^b; a^b =>", a[0], b[0], sizes={"a": 2}) + 0, a[0] @ b[0])
    assert_same(la.einmax("a^b => 1^b", a[0], sizes={"a": 1}), np.r_[-np.inf, a[0, 1:]])
    blocks = np.block([[a, np.zeros((2, 2))], [np.zeros((4, 3)), c]])
    assert_same(la.concat_sum("a, i; b, j => a^b, i^j", [a, c], negated=True) + 0, 0 - blocks)
    assert_same(la.concat_sum("a, j; b, j; b, j => a^1^b, j", [a, b, b]) + 0, np.r_[a, a[:1] * 0, 2 * b] + 0)


def test_contractions_reach_the_matrix_product_in_a_good_order():
    y = la.einsum("i->o; j->i; j => o", la.array(normal((900, 800))), la.array(normal((800, 700))), normal(700))
    assert kinds(y).count("library") == 2
    assert la.plan(y).peak_bytes < 20_000


@pytest.mark.large
@pytest.mark.parametrize("rows", [200, 203])
def test_a_tropical_product_stores_no_sums(rows, any_kernels):
    a, b = sample((rows, 170), "float32"), sample((170, 150), "float32", 1)
    a[7, 9] = np.nan
    y = la.tropical("ik;kj=>ij", a, b)
    assert la.plan(y).peak_bytes <= 3 * y.nbytes
    with counting() as counts:
        assert_same(y + 0, (a[:, :, None] + b).max(1) + 0)
    assert not counts.host_steps


@pytest.mark.parametrize(
    ("spec", "shapes", "message"),
    [
        ("ij;jk=>ik", [(2, 3), (4, 5)], "'j' has size 3 in operand 1, but 4 in operand 2"),
        ("...i;...=>i", [(2, 3), (4,)], "axis 0 of ..output.. has size 2 .* but 4"),
        ("2*o+k; k => o", [(6,), (3,)], "no size of 'o' fits an axis of 6 in operand 1, with 'k' of 3"),
        ("o+k => o", [(6,)], "size of 'o'; give it in sizes="),
        ("...|...=>...", [(2, 3)], "cannot be told apart"),
        ("ij=>i", [(2,)], r"2 axes, but its shape is \(2,\)"),
        ("3i=>i", [(3, 2)], "index 3 is outside"),
        ("i;j=>i", [(2,)], "2 operands, but 1"),
        ("ij;j?=>i", [(2, 2), (2,)], re.escape("found '?', at column 5 of\n  ij;j?=>i\n      ^")),
        ("a b, c => a", [(2, 2, 2)], "expected ',' but found 'b', at column 3"),
        ("i=>_", [(2,)], "column 4"),
    ],
)
def test_errors_say_where(spec, shapes, message):
    with pytest.raises(ValueError, match=f"(?s)^einsum: .*{message}"):
        la.einsum(spec, *map(np.ones, shapes))


def test_any_text_gives_a_result_or_a_value_error(default_mode):
    rng, results = random.Random(0), 0
    pieces = [
        *"ijk_012,,;|*+^ ",
        "=>",
        "->",
        "=+",
        "<+",
        "...",
        "..v..",
        "..",
        "9" * 18,
        "9" * 5000,
        "é",
        "²",
        "\n",
        "\0",
    ]
    seeds = [(case[0], case[1]) for case in CASES + OVERLAPPING]
    for _ in range(6000):
        text, shapes = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text) + 1)
            text = text[:start] + rng.choice([*pieces, "", ""]) + text[start + rng.randrange(3) :]
        function = rng.choice([la.einsum, la.tropical, la.outer_sum])
        try:
            result = function(text, *(la.ones(rng.choice([shape] * 9 + [(0,) * len(shape)])) for shape in shapes))
        except ValueError:
            continue
        results += 1
        if result.size < 4096:
            result.eval("numpy")
    assert results > 200
