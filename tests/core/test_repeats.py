"""A graph that comes again takes a short way, on which only its structure is remembered."""

import numpy as np
import pytest
from support import assert_same, counting, normal, real_strides, sample

import lazyarr as la
from lazyarr.core import forget_calls
from lazyarr.runtime import ways

SIZE = 50_000


@pytest.fixture
def short_ways(monkeypatch):
    taken, launch = [], ways.launch
    monkeypatch.setattr("lazyarr.devices.registry._owners", {})  # as if no other test had opened OpenCL
    monkeypatch.setattr(ways, "launch", lambda roots, is_asked: launch(roots, is_asked) and not taken.append(1))
    for module in ("array", "evaluation"):  # so that all are seen
        monkeypatch.setattr(f"lazyarr.graph.{module}.launch_arrays", lambda arrays: False)
    return taken


def test_each_run_has_its_own_data_scalars_and_offsets(short_ways):
    def work(x, k):
        return (x[k : k + SIZE] * (k + 0.5) - x[:SIZE].sum()), x[k : k + SIZE].max()

    for k in [1, 1, 1, 1, 7, 7, 7, 7]:
        data = sample(SIZE + 9, seed=len(short_ways))
        x = la.array(data)
        with counting() as counts:
            la.eval(got := work(x, k))
        assert counts.kernels_launched
        for mine, theirs in zip(got, work(data, k), strict=True):
            assert_same(mine, theirs)
    assert len(short_ways) >= 4


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x.copy(), lambda x: x.numpy(), lambda x: x - 0])
def test_an_input_that_was_free_to_overwrite_may_be_held_the_next_time(keep):
    for is_kept in [False, False, True, False, True]:
        x = la.array(sample(SIZE))
        kept, address = keep(x) if is_kept else None, x.numpy().ctypes.data
        y = x * 2 + 1
        del x
        assert (y.numpy().ctypes.data != address) == is_kept
        assert_same(y, sample(SIZE) * 2 + 1)
        assert not is_kept or np.array_equal(kept, sample(SIZE))


def test_graphs_that_differ_only_in_their_links_are_told_apart(short_ways):
    a, b = sample(SIZE), sample(SIZE, seed=1)
    x, y = la.array(a), la.array(b)
    for work in [lambda p, q: (p - q) * p, lambda p, q: (p - q) * q, lambda p, q: p * (p - q) - q] * 4:
        assert_same(work(x, y), work(a, b))
    assert short_ways


def test_an_error_on_the_short_way_names_its_line_and_spoils_nothing(short_ways):
    x = la.array(sample(SIZE))
    for last in [0, 0, 0, SIZE, 0]:
        indices = np.append(np.arange(SIZE - 1), 0)
        y = x[la.borrow(indices)] + 1
        indices[-1] = last  # against its word, which is the one way to such an error
        if last:
            with pytest.raises(IndexError, match=r"out of bounds.*test_repeats.py"):
                y.eval()
        else:
            assert_same(y, sample(SIZE)[indices] + 1)
    assert len(short_ways) >= 2


def test_a_value_that_is_needed_again_is_still_kept(short_ways):
    x = la.array(normal(SIZE))
    for _ in range(4):
        e = la.exp(x)
        e.sum().eval()
        assert not e.evaluated
        e.max().eval()
        assert e.evaluated
    assert short_ways


def test_a_memory_limit_holds_for_a_graph_that_is_known(short_ways):
    x = la.array(normal(SIZE))
    for _ in range(4):
        (x + 1).eval()
    with pytest.raises(MemoryError):
        (x + 1).eval(memory_limit=1000)


def test_a_staged_write_and_a_library_step_come_again(short_ways):
    def work(xp, x):
        x = x * 2
        x[:9] = x[1:10] * 3
        y = x @ x + 1
        y[1:] = y[:-1] * 2
        return x, y

    for seed in range(5):
        la.eval(got := work(la, la.array(data := sample((80, 80), seed=seed))))
        for mine, theirs in zip(got, work(np, data), strict=True):
            assert_same(mine, theirs)
    assert len(short_ways) >= 3


TEMPLATED = """
xp.concatenate([x, y[::2]]) ; xp.stack((x, y), -1) ; xp.tile(x, (2, 1)) ; x.repeat(2, 1) ; xp.meshgrid(x[0], y[:, 1])
xp.einsum('ij,kj->ik', x, y) ; xp.gradient(x, 0.5) ; xp.pad(x, ((1, 0), (2, 3)), 'wrap') ; xp.roll(x, 3, 1) ; x.var(0)
x ** np.float64(3) ; x ** 2.0 ; xp.divmod(x.real, 3) ; xp.fft.fft2(x) ; xp.cumsum(x, 1) ; x.copy() ; xp.triu(x) ; x + y
xp.linalg.norm(x, axis=1) ; x.T.reshape(-1) ; xp.split(x, 2) ; xp.diag(x) ; xp.subtract.outer(x[0], y[1]) ; x.imag * k
x[i] ; x[:, i] ; x[..., None, i] ; x[i, i[::-1]] ; x[i - k] ; x[i + 10 * k] ; x.take(i, 1) ; x[(i + k) % 80] ; x[k, i]
x[i] = y; ; x[:, i] = 2; ; x[i + 10 * k] = y; ; x[y.real > 0] = k / 2; ; xp.add(x, k, out=y); ; xp.negative(y, x);
xp.fill_diagonal(x, 5); ; x.fill(k); ; x += y; ; x[...] = y[::-1]; ; xp.add(x, 1, out=y, where=x.real > 0);
xp.nan_to_num(x, copy=False); ; x.real[...] = y.real; ; xp.copyto(x, y); ; xp.add.at(x, i // 2, y);
"""


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("text", " ; ".join(TEMPLATED.strip().splitlines()).split(" ; "))
def test_a_template_serves_other_values_and_offsets(text, dtype, default_mode):
    def run(xp, k):
        a = xp.array((sample((180, 90), seed=k) * (1 if dtype == "float64" else 1 + 2j)).astype(dtype))
        i = xp.array(np.random.default_rng(k).permutation(80) // (1 if "=" in text else 2))
        try:
            got = eval(
                code, {"np": np, "xp": xp, "x": a[k : k + 80, k:][:, :80], "y": a[-80 - k :, :80][:80], "i": i, "k": k}
            )
        except IndexError:
            return [a]
        return [a, *([] if got is None else got if isinstance(got, tuple | list) else [got])]

    code = compile(text, "<test>", "exec" if text.endswith(";") else "eval")
    for k in [0, 0, 0, 1, 2, 0, 7]:
        for mine, theirs in zip(run(la, k), run(np, k), strict=True):
            assert real_strides(mine) == real_strides(theirs) or "einsum" in text
            assert_same(mine, theirs, rtol=1e-12)


@pytest.mark.parametrize(
    "text",
    ["la.stack([x, x])", "la.meshgrid(x, x)", "x[i]", "x.take(i)", "la.add(x, k, out=x)", "la.exp(x[k:][:9000])"],
)
def test_a_call_that_comes_again_needs_no_recipe(text, monkeypatch, default_mode):
    code, names = compile(text, "<test>", "eval"), {"la": la, "x": la.array(sample(SIZE)), "i": la.arange(9000).eval()}
    for k in range(5):
        if k == 3:
            for module in ("graph.recording", "graph.writing", "ops.indexing"):
                monkeypatch.setattr(f"lazyarr.{module}.Node", None)
        eval(code, names | {"k": k})


def test_a_template_for_any_size_tells_columns_from_matrices():
    for shape in [(5000, 1), (5001, 1), (5002, 1), (100, 70)]:
        x = la.ones(shape).eval()
        assert (x.astype("f8", order="F", copy=False) is x) == (shape[1] == 1)


def test_a_list_of_transposes_is_joined_in_c_order():
    x = la.array(sample((4, 3))).T
    assert {la.array([x, x]).strides for _ in range(20)} == {(96, 32, 8)}


@pytest.mark.parametrize("text", ["x.sum()", "x.max()", "(x > 0).all()", "x.astype('f2').min()", "x.sum(dtype='f4')"])
def test_one_template_reduces_any_size_with_the_recipes_bits(text, monkeypatch, default_mode):
    code, arrays = compile(text, "<test>", "eval"), [la.array(sample((70 + k, 90), seed=k)) for k in range(6)]
    wanted = []
    for x in arrays:
        wanted.append(eval(code, {"x": x}).item())
        forget_calls()
    for k, x in enumerate(arrays):
        if k == 3:
            monkeypatch.setattr("lazyarr.ops.reductions.Node", lambda *_: pytest.fail("the recipe ran"))
        assert eval(code, {"x": x}).item() == wanted[k]


@pytest.mark.parametrize("text", ["x.sum(0)", "x.sum(keepdims=True)", "x.T.sum()", "x.max(1)", "x.sum(where=x > 0)"])
def test_other_reductions_of_new_sizes(text, default_mode):
    code = compile(text, "<test>", "eval")
    for k in range(6):
        data = sample((70 + k, 90 - k), seed=k)
        assert_same(eval(code, {"x": la.array(data)}), eval(code, {"x": data}), rtol=1e-12)
