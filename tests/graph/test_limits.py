"""Input past a limit is refused at once, input at it works, and docs/limits.md has the code's figures."""

import re
import tracemalloc
from functools import reduce
from importlib import import_module
from itertools import accumulate, count, repeat
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, counting

import lazyarr as la
from lazyarr.core import ancestry, hooks

pytestmark = pytest.mark.usefixtures("default_mode")

# The first words of each row of the page that has a figure, and where the code keeps that.
CONSTANTS = {
    "Axes of an array": "graph.arguments.MAX_RANK",
    "Elements of an array": "graph.arguments.MAX_SIZE",
    "Nesting of lists": "trees.MAX_DEPTH",
    "Spatial axes": "ops.convolving.sliding.MAX_RANK",
    "Operands of `einsum`": "ops.einsums.subscripts.MAX_OPERANDS",
    "Characters of NumPy's": "ops.einsums.subscripts.MAX_LENGTH",
    "Characters of a spec": "ops.einsums.specs.MAX_LENGTH",
    "Blocks": "ops.einsums.ocannl.MAX_CHOICES",
    "Depth of a pending chain of": "runtime.flush.MAX_DEPTH",
    "Depth of a pending chain inside": "runtime.flush.MAX_HELD_DEPTH",
    "Elements of [small": "core.SMALL",
    "Axes of an array that": "core.MAX_AXES",
    "Bytes of a pending": "runtime.flush.MAX_STORED_BYTES",
    "Bytes of an array that": "ops.snapshots.MAX_CONSTANT_BYTES",
    "Operands for which `optimize": "ops.einsums.contracting.MAX_SEARCHED_FULLY",
    "Operands for which NumPy": "ops.einsums.contracting.MAX_SEARCHED",
    "Helper threads": "devices.thread_pool.MAX_HELPERS",
    "Events": "viz.profiles.MAX_EVENTS",
    "Kernels on disk": "devices.disk_cache.MAX_ENTRIES",
}


def test_the_page_has_the_figures_of_the_code():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    found = {}
    for what, figure in re.findall(r"^\| (.*?) \| ([\d,]+) \|", page, re.MULTILINE):
        start = max(filter(what.startswith, CONSTANTS), key=len)
        module, _, name = CONSTANTS[start].rpartition(".")
        found[start] = int(figure.replace(",", "")) - getattr(import_module(f"lazyarr.{module}"), name)
    assert found == dict.fromkeys(CONSTANTS, 0)


def nested(depth, x=1.0, width=1):
    return reduce(lambda inner, _: [inner] * width, range(depth), x)


def cycle(*items):
    whole = list(items)
    whole.append(whole)
    return whole


def of_rank(xp, rank):
    return xp.arange(1.0, 9).reshape((2, 2, 2) + (1,) * (rank - 3))


def names(xp):
    ranks = {f"r{rank}": of_rank(xp, rank) for rank in (40, 64)}
    vast = xp.broadcast_to(xp.ones(1, "int8"), 2**62)
    return (
        globals()
        | ranks
        | {"xp": xp, "count": count, "repeat": repeat, "x": xp.arange(3.0), "m": xp.ones((3, 3)), "vast": vast}
    )


SEGMENTS = ",".join("^".join(f"{axis}{n}" for n in range(9)) for axis in "bcde")
REFUSED = {
    (ValueError, "at most 64 dimensions"): [
        "la.zeros((1,) * 65)",
        "la.zeros(range(10**12))",
        "la.zeros(count(1))",
        "x.reshape(repeat(3))",
        "x.sum(range(10**12))",
        "la.expand_dims(x, range(10**12))",
        "la.array(1, ndmin=65)",
        "la.array(1, ndmin=10**12)",
        "la.stack([r64, r64])",
        "la.asarray(nested(64, x))",
        "la.tensordot(r40, r40, 0)",
        "la.einsum('...,a->...a', r64, x)",
        "la.einsum(x, repeat(0))",
        "la.random.threefry(0).random((1,) * 65)",
    ],
    (IndexError, "at most 64 dimensions"): ["r64[None]", "r64[[[0]]]", "r40.take(r40.astype(int), 0)"],
    (ValueError, "limit is 9,223,372,036,854,775,807"): [
        "la.zeros(2**60)",
        "la.zeros(2**63, bool)",
        "la.zeros((2**62, 2**62, 0))",
        "vast[:, None] + vast",
        "vast[:, None] @ vast[None]",
        "vast[:, None][:, vast]",
        "la.concatenate([vast, vast])",
        "la.stack([vast, vast])",
        "la.outer(vast, x)",
        "la.kron(vast, x)",
        "la.pad(x, 2**62)",
        "la.pad(m, 2**40, 'wrap')",
        "la.tile(x, 2**62)",
        "la.repeat(x, 2**62)",
        "la.arange(0, 1, 1e-30)",
        "la.linspace(0, 1, 2**63)",
        "la.eye(2**32)",
        "la.einsum('a,b->ab', vast, x)",
        "la.einsum('a => a, b', x, sizes={'b': 2**62})",
        "la.nn.conv(m[..., None], la.ones((1, 1, 1)), padding=2**62)",
    ],
    (MemoryError, "over the memory limit"): ["(vast + 1.5).eval()"],
    (ValueError, "nest at most 128 deep"): [
        f"{call}({tree})"
        for call in ("la.asarray", "la.exp", "x.__getitem__", "la.unique", "la.eval", "la.grad(len)", "la.compile(len)")
        for tree in ("nested(5000, x)", "nested(200, width=2)", "cycle()", "cycle([x])")
    ],
    (ValueError, "at most 1024 operands"): [
        "la.einsum(',' * 1024, *[1] * 1025)",
        "la.einsum(*[x, [0]] * 1025)",
        "la.concat_sum(';' * 1024 + '=>', [1] * 1025)",
    ],
    (ValueError, "at most 10000 characters"): ["la.einsum('a' * 10_001, x)", "la.einmax('a' * 10_001, x)"],
    (ValueError, "at most 2000 characters"): ["la.einsum('a=>a'.ljust(2001), x)"],
    (ValueError, "over 4096 blocks"): [
        "la.einsum('a=>' + SEGMENTS, x, sizes=dict.fromkeys(re.split('[,^]', SEGMENTS), 1))"
    ],
}


@pytest.mark.parametrize(("call", "error"), [(call, error) for error, calls in REFUSED.items() for call in calls])
def test_input_past_a_limit_is_refused_before_any_work(call, error):
    given = names(la)
    la.nn  # noqa: B018  (its import would count as memory)
    tracemalloc.start()
    try:
        with counting() as counts, pytest.raises(error[0], match=error[1]):
            eval(call, given)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (counts.kernels_launched, counts.host_steps) == (0, 0)
    assert peak < 8 << 20


@pytest.mark.parametrize(
    "call",
    [
        "xp.exp2(r64.T) + r64",
        "(r64 * 2).sum(1)",
        "r64.argmax(1)",
        "r64[[1, 0]]",
        "r64 @ r64",
        "xp.concatenate([r64, r64], 63)",
        "xp.tile(r40, 2)",
        "xp.repeat(r64, 2, 0)",
        "xp.fft.fft(r64, axis=0)",
        "xp.linalg.inv(r64)",
        "xp.asarray(nested(63, x))",
        "xp.roll(x, [1] * 100, [0] * 100)",
        "xp.tri(3, k=2**63 - 1)",
        "xp.einsum('a'.ljust(10_000), x)",
    ],
)
def test_input_at_a_limit_gives_numpys_answer(call, monkeypatch):
    monkeypatch.setenv("LAZYARR_JIT", "always")
    got, want = (eval(call, names(xp)) for xp in (la, np))
    assert got.shape == want.shape
    assert_same(got.reshape(-1), want.reshape(-1), rtol=1e-15)


def test_a_part_of_a_vast_array_costs_only_that_part():
    size = 2**63 - 1024
    assert la.roll(la.arange(size), 2)[:4].tolist() == [size - 2, size - 1, 0, 1]
    assert la.pad(la.arange(3), 2**60, "wrap")[-2:].tolist() == [(2**60 + n) % 3 for n in (1, 2)]
    assert la.concatenate([la.zeros(2**62, "int8"), la.ones(2**62 - 1, "int8")])[-2:].tolist() == [1, 1]


def test_counts_that_are_not_axes_have_no_limit():
    assert [piece.tolist() for piece in la.split_sizes(la.arange(400), [4] * 100)] == np.r_[:400].reshape(
        -1, 4
    ).tolist()
    slopes = la.grad(lambda *xs: sum(n * x for n, x in enumerate(xs)), tuple(range(100)))(*[1.0] * 100)
    assert list(map(float, slopes)) == list(range(100))
    assert la.diff(la.ones(3), 10**12).shape == (0,)
    assert la.ones(3).eval(memory_limit="9" * 400).evaluated


def test_the_deepest_tree_works():
    tree = nested(120, la.arange(3.0))
    la.eval(tree)
    slope = la.compile(la.grad(lambda t: (reduce(lambda each, _: each[0], range(120), t) ** 2).sum()))(tree)
    assert reduce(lambda each, _: each[0], range(120), slope).tolist() == [0, 2, 4]


@pytest.mark.parametrize(("length", "optimize"), [(14, "optimal"), (51, False)])
def test_a_long_chain_of_matrices_is_ordered_in_no_time(length, optimize):
    matrices = np.random.default_rng(0).random((length, 3, 3))
    given = [each for n in np.random.default_rng(1).permutation(length) for each in (matrices[n], [n, n + 1])]
    assert_same(la.einsum(*given, [0, length], optimize=optimize), reduce(np.matmul, matrices), rtol=1e-12)


def test_more_labels_than_numpy_has_letters_get_a_good_order():
    matrices, order = np.random.default_rng(0).random((60, 3, 3)), np.random.default_rng(1).permutation(60)
    spec = ";".join(f"a{n},a{n + 1}" for n in order) + "=>a0,a60"
    assert_same(la.einsum(spec, *matrices[order]), reduce(np.matmul, matrices), rtol=1e-12)


def test_the_most_operands_get_a_good_order():
    rng = np.random.default_rng(0)
    factors, links = rng.uniform(0.9, 1.1, (1024, 3, 3)), rng.permutation(1024) % 51
    given = [each for factor, n in zip(factors, links, strict=True) for each in (factor, [n, n + 1])]
    want = reduce(np.matmul, [factors[links == n].prod(0) for n in range(51)])
    assert_same(la.einsum(*given, [0, 51]), want, rtol=1e-11)


def test_a_chain_inside_compile_is_flushed_only_past_its_own_limit(monkeypatch):
    monkeypatch.setattr(hooks, "held_depth", 1000)

    def counted(x, steps):
        chain = [*accumulate(range(steps), lambda total, _: total + 1, initial=x)]
        return chain[-1], any(each.evaluated for each in chain[1:])

    for steps in (900, 1100):
        total, was_flushed = la.compile(counted)(np.zeros(5000), steps)
        assert (total[0], was_flushed) == (steps, steps > 1000)


def test_a_loop_of_reversed_copies_keeps_its_graph_short():
    x = la.array(data := np.arange(70 * 71).reshape(70, 71))
    for _ in range(3 * hooks.max_depth + 1):
        x = x[::-1].copy()
    assert len(ancestry([x._cell.node])) <= hooks.max_depth + 2
    assert_same(x, data[:: 1 if hooks.max_depth % 2 else -1])
