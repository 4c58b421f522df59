"""`nn.init`. The shapes that are expected are worked out by hand, and the model must then run on what it gives."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, counting, normal

import lazyarr as la
from lazyarr import nn
from lazyarr.nn import param

LINES = Path(__file__).read_text().splitlines()


def inferred(model, *shapes, dtype="float32"):
    inputs = [la.array(normal(shape, dtype)) for shape in shapes]
    params = nn.init(model, 0, *inputs)
    slopes = la.grad(lambda params: abs(model(params, *inputs)).sum())(params)
    assert {name: x.shape for name, x in slopes.items()} == {name: x.shape for name, x in params.items()}
    return params


def dense(p, name, x, width=None):
    return x @ param(p, f"{name}.w", (None, width)) + param(p, f"{name}.b", initial=0)


def network(p, x):
    return dense(p, "out", nn.gelu(dense(p, "hidden", x, 7)), 3)


def in_place(p, x):
    h = x @ param(p, "w")
    h += param(p, "b", 4)
    x += param(p, "shift")
    return h


def attention(p, x):
    q, k, v = (la.einsum("btd,dhk->bthk", x, param(p, name, (None, 2, size))) for name, size in SIZES_OF_HEADS)
    weights = nn.softmax(la.einsum("bthk,bshk->bhts", q, k))
    return x + la.einsum("bhts,bshv,hvd->btd", weights, v, param(p, "o"))


SIZES_OF_HEADS = ("q", None), ("k", 3), ("v", 4)


def normalised(p, x):
    h = x @ param(p, "w")
    h = (h - h.mean(-1, keepdims=True)) / h.std(-1, keepdims=True) * param(p, "gain", h.shape[-1:], initial=1)
    return la.where(h > 0, h, 0).T[:, : len(h) - 1].T @ param(p, "v", (9, 2))


CASES = {
    "layers": (network, [(5, 6)], {"hidden.w": (6, 7), "hidden.b": (7,), "out.w": (7, 3), "out.b": (3,)}),
    "the bias names the width": (
        lambda p, x: nn.relu(x @ param(p, "w") + param(p, "b", 4)),
        [(5, 6)],
        {"w": (6, 4), "b": (4,)},
    ),
    "the targets name it": (
        lambda p, x, y: (la.tanh(dense(p, "a", x)) - y) ** 2,
        [(5, 6), (5, 2)],
        {"a.w": (6, 2), "a.b": (2,)},
    ),
    "a later layer names it": (
        lambda p, x: nn.silu(x @ param(p, "w")) @ param(p, "v", (8, 2)),
        [(5, 6)],
        {"w": (6, 8), "v": (8, 2)},
    ),
    "residual": (lambda p, x: x + dense(p, "a", x), [(2, 5, 6)], {"a.w": (6, 6), "a.b": (6,)}),
    "one output": (lambda p, x: dense(p, "a", x, 1), [(1, 6)], {"a.w": (6, 1), "a.b": (1,)}),
    "from the left": (lambda p, x: la.matmul(param(p, "w", (4, None)), x), [(6, 5)], {"w": (4, 6)}),
    "a vector": (lambda p, x: x.dot(param(p, "w", [None])), [(5, 6)], {"w": (6,)}),
    "transposed": (lambda p, x: x @ param(p, "w", (4, None)).T, [(5, 6)], {"w": (4, 6)}),
    "a stack": (lambda p, x: x @ param(p, "w", (None, None, 4)), [(3, 5, 6)], {"w": (3, 6, 4)}),
    "tensordot and prelu": (
        lambda p, x: nn.prelu(la.tensordot(x, param(p, "w", (None, None, 4))), param(p, "slopes")),
        [(3, 5, 6)],
        {"w": (5, 6, 4), "slopes": (4,)},
    ),
    "a solver": (lambda p, x: la.linalg.solve(x @ param(p, "w", (None, 5)), x), [(5, 6)], {"w": (6, 5)}),
    "a constant": (lambda p, x: la.stop_gradient(x @ param(p, "w")) + x, [(5, 6)], {"w": (6, 6)}),
    "shared": (lambda p, x: x @ param(p, "w") @ param(p, "w"), [(5, 6)], {"w": (6, 6)}),
    "numpy's functions": (lambda p, x: np.add(np.matmul(x, param(p, "w")), np.ones(4, "f4")), [(5, 6)], {"w": (6, 4)}),
    "broadcasts": (
        lambda p, x: param(p, "t", ()) * x * la.exp(param(p, "g", (None, 1))) + param(p, "at", (None, None)),
        [(2, 5, 6)],
        {"t": (), "g": (5, 1), "at": (5, 6)},
    ),
    "a mask fixes nothing": (
        lambda p, x, mask: x @ param(p, "w") * mask + param(p, "b", 4),
        [(5, 6), (5, 1)],
        {"w": (6, 4), "b": (4,)},
    ),
    "in place": (lambda p, x: in_place(p, x.copy()), [(5, 6)], {"w": (6, 4), "b": (4,), "shift": (6,)}),
    "through other operations": (normalised, [(5, 6)], {"w": (6, 9), "gain": (9,), "v": (9, 2)}),
    "weight decay": (
        lambda p, x: (x @ param(p, "w", (None, 2))).sum() + sum((w**2).sum() for w in p.values()),
        [(5, 6)],
        {"w": (6, 2)},
    ),
    "attention": (attention, [(2, 5, 6)], {"q": (6, 2, 3), "k": (6, 2, 3), "v": (6, 2, 4), "o": (2, 4, 6)}),
    "an ellipsis": (lambda p, x: la.einsum("...i,oi", x, param(p, "w", (4, None))), [(2, 5, 1)], {"w": (4, 1)}),
    "sublists": (lambda p, x: la.einsum(x, [0, 1], param(p, "w"), [1, 0], [0]), [(5, 6)], {"w": (6, 5)}),
    "ocannl": (
        lambda p, x: la.einsum("i->o; ...|i => ...|o", param(p, "w"), x) + param(p, "b", 4),
        [(2, 5, 6)],
        {"w": (4, 6), "b": (4,)},
    ),
    "ocannl's runs and sizes": (
        lambda p, x: la.einsum("b|..r..; ..r..->o => b|o", x, param(p, "w"), sizes={"o": 3}),
        [(2, 5, 6)],
        {"w": (3, 5, 6)},
    ),
    "ocannl's windows": (
        lambda p, x: la.einsum("b|2*o<+k,c; k,c->f => b|o,f", x, param(p, "w", (8, None, None)), sizes={"o": 4}),
        [(2, 9, 6)],
        {"w": (8, 3, 6)},
    ),
    "ocannl's segments": (
        lambda p, x, y: la.einsum("n,a; m,b; a^b => n,m", x, y, param(p, "w")),
        [(2, 3), (4, 5)],
        {"w": (8,)},
    ),
    "convolutions": (
        lambda p, x: nn.conv(
            nn.max_pool(nn.conv(x, param(p, "k", (3, 3, None, None)), 2), 2) + param(p, "b", 6),
            w=param(p, "grouped", (1, 1, None, 4)),
            groups=2,
        ),
        [(2, 8, 8, 5)],
        {"k": (3, 3, 5, 6), "b": (6,), "grouped": (1, 1, 3, 4)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_shapes_are_inferred(case):
    model, inputs, wanted = CASES[case]
    params = inferred(model, *inputs)
    assert type(params) is dict
    assert {name: x.shape for name, x in params.items()} == wanted
    assert {x.dtype.name for x in params.values()} == {"float32"}


@pytest.mark.parametrize(
    ("given", "wanted"), [("float16", "float16"), (">f8", "float64"), ("complex128", "float64"), ("uint8", "float32")]
)
def test_the_precision_is_that_of_the_data(given, wanted):
    params = inferred(lambda p, x: dense(p, "a", x, 2), (5, 6), dtype=given)
    assert {x.dtype for x in params.values()} == {np.dtype(wanted)}


def test_precisions_that_differ_within_a_model():
    def model(p, x):
        h = x @ (param(p, "scaled", (None, 4)) * 0.5)
        h = h.astype("float16") @ param(p, "master", (None, 4)).astype("float16") + param(p, "half")
        return h * param(p, "stated", dtype="complex64")

    params = inferred(model, (5, 6), dtype="float64")
    assert [x.dtype.name for x in params.values()] == ["float64", "float32", "float16", "complex64"]
    assert params["stated"].imag.any()


def test_an_embedding_that_is_tied_to_the_output():
    def model(p, tokens):
        table = param(p, "table", (50, None))
        return nn.relu(table[tokens] + param(p, "b", 8)) @ table.T

    params = nn.init(model, 0, tokens := np.arange(12).reshape(3, 4))
    assert (params["table"].shape, params["table"].dtype, model(params, tokens).shape) == ((50, 8), "f4", (3, 4, 50))


def test_nothing_is_computed():
    def deep(p, x):
        for number in range(150):  # deep enough for a flush, and for small work to run at once
            x = la.tanh(x * 2 @ param(p, f"w{number}", initial=1) + x)
        seen.append(x)

    seen, small, vast = [], la.ones((4, 4)).eval(), la.ones((10**9, 10**5))
    with counting() as counts:
        assert len(nn.init(deep, 0, small)) == 150
        assert nn.init(lambda p, x: dense(p, "a", x, 10**6), 0, vast)["a.w"].shape == (10**5, 10**6)
    assert (counts.kernels_launched, counts.unfused_steps, counts.host_steps) == (0, 0, 0)
    assert not seen[0].evaluated


def test_a_model_may_read_values_and_its_writes_are_dropped(capsys):
    def model(p, x):
        h = x @ param(p, "w")
        print(h, float(x.sum()))
        x[...] = 0
        return h + param(p, "b", 2)

    for x in (np.ones((3, 4)), la.ones((3, 4))):
        nn.init(model, 0, x)
        assert capsys.readouterr().out == "<stand-in of shape (3, None) in nn.init> 12.0\n"
        assert x.all()


def test_initial_values():
    def model(p, x):
        h = la.einsum("i->o; b|i => b|o", param(p, "w", (25, None)), x) + param(p, "b", initial=0.5)
        return h @ param(p, "v", (None, 3), initial=lambda shape, rng, dtype: rng.standard_normal(shape, dtype))

    params, rng = nn.init(model, 7, np.ones((2, 400))), np.random.default_rng(7)
    assert_same(params["w"], (rng.random((25, 400)) * 2 - 1) / 20, 1e-15)  # the fan-in is the axis that is summed
    assert_same(params["b"], np.full(25, 0.5))
    assert_same(params["v"], rng.standard_normal((25, 3)))
    la.random.seed(3)
    first, second = (nn.init(model, None, np.ones((2, 400)))["w"] for _ in range(2))
    la.random.seed(3)
    assert (first == nn.init(model, None, np.ones((2, 400)))["w"]).all()
    assert (first != second).all()


def test_the_same_model_trains_compiled(any_mode):
    def loss(p, x, y):
        return ((dense(p, "a", x) - y) ** 2).mean()

    x, y = normal((9, 4)), normal((9, 2), seed=1)
    params = pickle.loads(pickle.dumps(nn.init(la.compile(loss), 0, x, y=y)))
    slopes = la.compile(la.grad(loss))(params, x, y)
    errors = (x @ params["a.w"].numpy() - y) / 9
    assert_same(slopes["a.w"], x.T @ errors, 1e-12)
    assert_same(slopes["a.b"], errors.sum(0), 1e-12)


def two_widths(p, x):
    w = param(p, "w", (None, 4))  # a
    h = x @ w  # b
    return h @ w  # c


def two_declarations(p, x):
    h = x @ param(p, "w", (None, 4))  # a
    return h + param(p, "w", (None, 5))  # b


def through_another(p, x):
    h = x @ param(p, "w")  # a
    g = h + param(p, "b", 4)  # b
    return g, h @ param(p, "v", (5, 2))  # c


def two_precisions(p, x):
    h = x * param(p, "g")  # a
    return h.astype("float64") * param(p, "g")  # b


def open_ended(p, x):
    h = x @ param(p, "w")  # a
    return h + param(p, "b")  # b


def needed_early(p, x):
    h = x @ param(p, "w")  # a
    return h.reshape(-1) + param(p, "b", 20)  # b


def asked_early(p, x):
    h = x @ param(p, "w")  # a
    return h if h.shape[-1] != 6 else x  # b


def unused(p, x):
    param(p, "spare")  # a


def no_taps(p, x):
    return nn.conv(x[None], param(p, "k")) + param(p, "b", 3)  # a


def wrong_channels(p, x):
    return nn.conv(x[None], param(p, "k", (3, 4, 2)))  # a


def wrong_label(p, x):
    w = param(p, "w", (4, 2))  # a
    return la.einsum("bi;io=>bo", x, w)  # b


def wrong_residual(p, x):
    h = x @ param(p, "w", (None, 4))  # a
    return x + h


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (two_widths, "conflict in matmul at @c: sizes 4 and 6.*'w' is declared at @a.*axis 0 was fixed at @b"),
        (two_declarations, "conflict in the declaration at @b: sizes 4 and 5.*'w' is declared at @a"),
        (through_another, "matmul at @c: sizes 4 and 5.*'v' is declared at @c.*'w' is .* axis 1 was fixed at @b"),
        (two_precisions, "'g' meets float32 at @a, but float64 at @b"),
        (open_ended, "nothing fixes the size of axis 1 of 'w'.*'w' is declared at @a.*'b' is declared at @b"),
        (needed_early, "nothing fixes the size of axis 1 of 'w' before @b needs it.*declared at @a"),
        (asked_early, "axis 1 of 'w' before @b needs it"),
        (unused, "how many axes 'spare' has.*declared at @a; it has not been used"),
        (no_taps, "nothing fixes the size of axis 0 of 'k'.*used at @a"),
        (wrong_channels, r"conflict in conv at @a: sizes 6 and 4.*'k' .* its shape is \(3, 4, 2\)"),
        (wrong_label, "conflict in einsum at @b: sizes 6 and 4.*'w' is declared at @a"),
        (wrong_residual, r"could not be broadcast.*'w' is declared at @a; its shape is \(6, 4\)"),
    ],
)
def test_an_error_names_the_parameter_and_its_lines(model, words):
    def location(mark):
        numbers = range(model.__code__.co_firstlineno, len(LINES))
        return re.escape(f"{__file__}:{next(n + 1 for n in numbers if LINES[n].endswith(f'# {mark[1]}'))}") + r"\b"

    with pytest.raises(ValueError, match="(?s)" + re.sub("@(.)", location, words)):
        nn.init(model, 0, la.ones((5, 6), "float32"))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("nn.init(network, x)", TypeError, "seed or a generator comes before"),
        ("nn.init(x, 0)", TypeError, "takes a function"),
        ("nn.init(lambda p: p['w'], 0)", KeyError, "'w' is not declared"),
        ("nn.init(lambda p: param('w', 3), 0)", TypeError, "dict of parameters and a name"),
        ("nn.init(lambda p: param(p, 'w', (-1, 3)), 0)", ValueError, "None stands for"),
        ("nn.init(lambda p: param(p, 'w', (..., 3)), 0)", TypeError, "param 'w': a size"),
        ("nn.init(lambda p: param(p, 'w', 3, dtype=int), 0)", TypeError, "param 'w': grad needs floats"),
        ("nn.init(lambda p: param(p, 'w', 3, initial='zeros'), 0)", TypeError, "a number or a function"),
        ("nn.init(lambda p: param(p, 'w', 3, initial=lambda *a, dtype: x), 0)", ValueError, "initial values have"),
        ("nn.init(lambda p: x @ param(p, 'w').T, 0)", ValueError, "how many axes 'w' has before"),
        ("nn.init(lambda p: la.einsum('ij,jk,kl', x, param(p, 'w')), 0)", ValueError, "subscripts for 3 operands"),
        ("nn.init(lambda p: (x @ param(p, 'w')).sum(5), 0)", ValueError, "axis 5 is out of bounds"),
        ("nn.init(lambda p: la.sqrt((x @ param(p, 'w')).shape[1]), 0)", ValueError, "axis 1 of 'w' before"),
        ("network({}, x)", KeyError, "no 'hidden.w' among"),
        ("dense(nn.init(lambda p: dense(p, 'a', x, 2), 0), 'a', x, 3)", ValueError, r"declares the shape \(None, 3\)"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, globals() | {"x": la.ones((5, 6))})


def regression(p, x, y, hidden=8):
    return dense(p, "out", nn.relu(dense(p, "in", x, hidden))) - y


def test_targets_in_one_column_make_one_output():
    params = inferred(regression, (10, 4), (10, 1))
    assert (params["out.w"].shape, params["out.b"].shape) == ((8, 1), (1,))


def test_a_column_does_not_fix_a_hidden_size():
    with pytest.raises(ValueError, match=r"nothing fixes the size of axis 1 of 'in\.w'"):
        inferred(lambda p, x, gate: dense(p, "out", dense(p, "in", x) * gate, 3), (10, 4), (10, 1))


def test_the_batchs_length_is_not_taken_for_a_width():
    with pytest.raises(ValueError, match=r"'out\.w' but a vector as long as the batch.*shape \(10, 1\)"):
        inferred(regression, (10, 4), (10,))
    assert inferred(regression, (10, 4), (3,))["out.w"].shape == (8, 3)
