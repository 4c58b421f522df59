"""`compile`, against the same function on NumPy's arrays."""

import pickle
import random
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
import scipy.sparse
from support import assert_same, counting, normal, sample

import lazyarr as la
from lazyarr import trees

pytestmark = [pytest.mark.also_kernels, pytest.mark.filterwarnings("error")]

SCALE = 2


def counted(f):
    def wrapper(*args, **options):
        calls.append(1)
        return f(*args, **options)

    calls = []
    return la.compile(wrapper), calls


def agree(f, *calls, lazy=False):
    """Compare results, and the arguments afterwards. `f` takes the namespace first."""
    compiled, seen = counted(lambda *args: f(la, *args))
    for args in calls:
        ours, theirs = (
            trees.rebuilt(args, [copy(x) if isinstance(x, np.ndarray) else x for x in trees.leaves(args)])
            for copy in (la.array if lazy else np.array, np.array)
        )
        got, want = (compiled(*ours), ours), (f(np, *theirs), theirs)
        for mine, expected in zip(trees.leaves(got), trees.leaves(want), strict=True):
            assert type(mine) is (la.Array if lazy and isinstance(mine, la.Array) else type(expected))
            assert getattr(mine, "dtype", None) == getattr(expected, "dtype", None)
            np.testing.assert_array_equal(np.asarray(mine), expected)
    assert len(seen) == len(calls)


@pytest.fixture(params=[False, True], ids=["numpy", "lazy"])
def lazy(request):
    return request.param


def test_it_runs_kernels(any_kernels, lazy):
    calls = [(sample((5, 8), seed=seed),) for seed in range(3)] + [(sample((6, 8)),), (sample((5, 8), "int8"),)]
    with counting() as counts:
        agree(lambda xp, x: (x - x.max(1, keepdims=True)).sum(0), *calls, *calls, lazy=lazy)
    assert counts.kernels_launched >= 10
    assert not counts.host_steps


def test_trees_keywords_and_constants():
    Pair = namedtuple("Pair", "a b")
    f = la.compile(lambda p, *, mode: {"s": [p["w"].a @ p["x"], None], "t": Pair(mode, p["w"].b[0] * (mode == "on"))})
    for seed, mode in enumerate(["on", "off", "on"]):
        w, x = sample((3, 3), seed=seed), sample(3)
        got = f({"w": Pair(w, [x]), "x": x}, mode=mode)
        np.testing.assert_array_equal(got["s"][0], w @ x)
        np.testing.assert_array_equal(got["t"].b, x * (mode == "on"))
        assert (got["s"][1], got["t"].a) == (None, mode)


@pytest.mark.parametrize("kind", [np.asarray, la.array])
def test_arguments_of_any_layout(kind):
    f = la.compile(lambda x: x * 2 + 1)
    data = sample((8, 6))
    for view in (
        lambda x: x.T,
        lambda x: x[::-2, 1:],
        lambda x: x[1:3],
        lambda x: x[4:6],
        lambda x: x[0, 0, ...],
        lambda x: x[:0],
    ):
        for _ in range(2):
            np.testing.assert_array_equal(np.asarray(f(view(kind(data)))), view(data) * 2 + 1)
    for odd in (data.astype(">f8"), np.broadcast_to(data[0], (3, 6)), np.frombuffer(bytes(17), "f8", offset=1)):
        for _ in range(2):
            np.testing.assert_array_equal(f(odd), odd * 2 + 1)


@pytest.mark.parametrize("size", [4, 100_000])
def test_no_result_aliases_an_argument_or_another_result(size):
    f, x = la.compile(lambda x: (x, x[1:], x + 1, x + 1, la.ones(3), la.array([1.0]))), np.ones(size)
    arrays = [x, *f(x), *f(x)]
    assert all(each.flags.writeable for each in arrays)
    assert not any(np.shares_memory(a, b) for place, a in enumerate(arrays) for b in arrays[:place])


def test_an_index_is_a_run_time_value(any_kernels, lazy):
    def f(xp, x, i):
        row = x[i]
        row += x[(i + 1) % 6, ::-1]
        x[2, i] = i
        return row * 2, x[:, i], x[i, i], x[..., i], x[abs(i) : abs(i) + 2].sum(0), x[x[:, 0].argmax()]

    agree(f, *[(sample((6, 6), seed=seed), i) for seed, i in enumerate([0, 3, -1, 4, -4])], lazy=lazy)


def test_an_index_out_of_range_raises_and_writes_nothing():
    def f(x, i, picks):
        x += 1
        x[picks] = 0
        return x[i]

    compiled, x = la.compile(f), np.zeros(5)
    for _ in range(2):
        with pytest.raises(IndexError, match="index 7 is out of bounds"):
            compiled(x, 7, np.array([0]))
        with pytest.raises(IndexError, match=r"index 9 is out of bounds"):
            compiled(x, 1, np.array([9]))
    assert not x.any()


def test_numbers_are_run_time_operands_and_stay_weak(lazy):
    x, n = sample(9, "float32"), sample(9, "int8")
    calls = [(x, n, 0.1 * k, k, np.float64(k)) for k in (1, 2, -3, 0)]
    agree(lambda xp, x, n, dt, k, s: (x * (1 - dt / 2) + s, dt * x, n + k, n < k, dt + k), *calls, lazy=lazy)


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x, n: sum(x * k for k in range(n)),
        lambda xp, x, n: x.reshape(n, -1).sum(n - 2),
        lambda xp, x, n: x**n,
        lambda xp, x, n: x[:n],
        lambda xp, x, n: x * [1, 2, 3, 4][n],
        lambda xp, x, n: xp.where(x > 0, x, n) + xp.sqrt(n) + np.float32(1) * n,
        lambda xp, x, n: x + len(f"{n:0{n}}") + isinstance(n, int),
    ],
)
def test_a_number_is_a_plain_number(f):
    x = sample(6, "float32")
    agree(f, (x, 2), (x, 3), (x, 2), (x, 3))


def test_a_branch_on_a_number():
    agree(lambda xp, x, t: x * t if t > 0 else -x, *[(sample(4), t) for t in (1.0, -1.0, 2.0, -3.0)])
    agree(lambda xp, x, n: x < n, *[(sample(4, "int8"), n) for n in (300, -300, 300)])


def test_writes_to_arguments_happen(any_kernels, lazy):
    def f(xp, u, state):
        u[1:-1] = u[2:] + u[:-2]
        state["count"] += 1
        state["t"].T[0] = 7

    agree(f, *[(sample(9, seed=s), {"count": np.array(s), "t": sample((3, 2))}) for s in range(3)], lazy=lazy)


@pytest.mark.parametrize("kind", [np.array, la.array])
def test_arguments_that_overlap_see_each_others_writes(kind):
    def f(a, b):
        a += 1
        return b * 1

    compiled = la.compile(f)
    for _ in range(2):
        x = kind([0.0, 0.0, 0.0])
        assert compiled(x[:2], x[1:]).tolist() == [1, 0]
        assert compiled(x[:2], kind([5.0, 5.0])).tolist() == [5, 5]
        assert x.tolist() == [2, 2, 0]


def test_draws_are_fresh_and_those_of_the_plain_function(default_mode):
    def f(x, rng):
        return x + rng.normal(size=3) + la.random.rand(3) + la.random.default_rng(5).random(3)

    compiled = la.compile(f)
    runs = []
    for g in (f, compiled):
        la.random.seed(1)
        rng = la.random.default_rng(0)
        runs.append([np.asarray(g(np.zeros(3), rng)) for _ in range(20)])
    np.testing.assert_array_equal(*runs)
    unseeded = la.compile(lambda x: x + la.random.default_rng().random(3))
    assert len({float(unseeded(np.zeros(3))[0]) for _ in range(3)}) == 3


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        random.random,
        np.random.rand,
        la.random.rand,
        lambda: RNG.random(),
        lambda: np.random.default_rng().random(),
        lambda: la.random.default_rng().gamma(2, size=1),
    ],
)
def test_draws_outside_kernels_are_fresh_too(draw):
    f = la.compile(lambda x: x + draw())
    assert len({float(f(np.zeros(1))[0]) for _ in range(4)}) == 4


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x: x + 1 if x.sum() > 0 else x - 1,
        lambda xp, x: x[x > 0],
        lambda xp, x: xp.unique(x),
        lambda xp, x: x.__setitem__(0, float(x[1]) * 2),
    ],
)
def test_a_function_may_need_a_value(f, lazy):
    x = sample(8)
    agree(f, (x,), (-x,), (x,), lazy=lazy)


def helper(x):
    return x * SCALE


def test_changed_globals_closures_and_attributes_are_seen(monkeypatch):
    class Model:
        def __init__(self):
            self.bias, self.unused = 0, 0

        @la.compile
        def __call__(self, x):
            calls.append(1)
            return helper(x) + self.bias + table + weights + options["shift"] + offset

    model, x, calls = Model(), np.ones(2), []
    table, weights, options, offset = np.zeros(2), la.zeros(2), {"shift": 0}, 0

    def rebind():
        nonlocal offset
        offset += 1

    changes = [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: setattr(model, "bias", 1),
        lambda: table.__iadd__(1),
        lambda: weights.__iadd__(1),
        lambda: weights.__setitem__(0, 2),
        lambda: options.update(shift=1),
        rebind,
    ]
    for count, change in enumerate(changes):
        change()
        model.unused += 1
        assert [model(x)[0], model(x)[0], len(calls)] == [2 + count, 2 + count, 2 + 2 * count]


def test_state_outside_the_arguments_is_kept_right():
    total, history, x = la.zeros(2), [], np.ones(2)
    accumulate, remember = la.compile(lambda x: total.__iadd__(x) * 1), la.compile(lambda x: history.append(x * 2))
    assert [accumulate(x)[0] for _ in range(3)] == [1, 2, 3]
    for _ in range(3):
        remember(x)
        x += 1
    assert [float(each[0]) for each in history] == [2, 4, 6]


@pytest.mark.parametrize("looks", [False, True])
def test_what_is_done_to_a_list_or_dict_argument_happens(lazy, looks):
    def f(xp, params, pair, x):
        params["w"] = params["w"] - (x if not looks or x.max() < 99 else 0)
        params["t"] += 1
        del params["inner"]["old"]
        pair[0], pair[1] = pair[1], pair[0]
        pair.append(x * 2)
        params["inner"]["list"].pop()

    inner = lambda: {"old": 1, "list": [1.5, "a"]}  # noqa: E731
    calls = [({"w": sample(3), "t": t, "inner": inner()}, [sample(2), sample(4)], sample(3, seed=t)) for t in range(3)]
    agree(f, *calls, lazy=lazy)


def test_state_that_it_reads_and_changes_is_never_frozen():
    def step(s, x):
        s.t += 1
        return x / s.t

    def decay(x):
        rates["lr"] *= 0.5
        return x * rates["lr"]

    def use(s, x, sets):
        if sets:
            s.t = 5
        return x * s.t

    state, rates, numbers, x = SimpleNamespace(t=0), {"lr": 1.0}, iter(range(9)), np.ones(1)
    for f, args, want in [
        (step, (state, x), [1 / t for t in range(1, 6)]),
        (decay, (x,), [0.5**t for t in range(1, 6)]),
        (lambda x: x * next(numbers), (x,), [0, 1, 2, 3, 4]),
    ]:
        compiled = la.compile(f)
        assert [compiled(*args)[0] for _ in want] == want
    compiled, state = la.compile(use), SimpleNamespace(t=1)
    assert [compiled(state, x, sets)[0] for sets in (False, True, False)] == [1, 5, 5]


def test_side_effects_happen_at_each_call():
    def f(x):
        nonlocal count
        count += 1
        tally["calls"] += 1
        if "table" not in cache:
            cache["table"] = la.arange(2.0)
        return x + cache["table"]

    count, tally, cache, compiled = 0, {"calls": 0}, {}, la.compile(f)
    assert [compiled(np.ones(2)).tolist() for _ in range(9)] == [[1, 2]] * 9
    assert count == tally["calls"] == 9


def test_changes_that_take_a_longer_way_are_seen():
    class Model:
        scale = 1

    model, options, chosen, w = Model(), SimpleNamespace(gain=1), {"a"}, np.ones(2)
    frame, matrix, wide = pandas.DataFrame({"a": [1.0]}), scipy.sparse.csr_array(np.eye(2)), np.broadcast_to(w, (3, 2))
    for read, change in [
        (lambda: model.scale, lambda: setattr(model, "scale", 2)),
        (lambda: sum(vars(options).values()), lambda: setattr(options, "gain", 2)),
        (lambda: len(chosen), lambda: chosen.add("b")),
        (lambda: wide[0, 0], lambda: w.fill(2)),
        (lambda: frame["a"].sum(), lambda: frame.__setitem__("a", 2.0)),
        (lambda: matrix.max(), lambda: matrix.data.fill(2)),
    ]:
        f = la.compile(lambda x, read=read: x * read())
        assert [f(np.ones(1))[0], change(), f(np.ones(1))[0]] == [1, None, 2]
    f = la.compile(lambda x, n: (x, SimpleNamespace(n=n)))
    assert [f(w, n)[1].n for n in (1, 2)] == [1, 2]


def test_it_composes_with_grad_either_way():
    def loss(w, x, i):
        return la.sum(la.tanh(x[i] * w) ** 2)

    inside = la.compile(la.value_and_grad(loss))
    outside = la.grad(la.compile(loss))
    for i in range(3):
        w, x = normal(4, seed=i), normal((3, 4))
        want = 2 * np.tanh(x[i] * w) * (1 - np.tanh(x[i] * w) ** 2) * x[i]
        np.testing.assert_allclose(inside(w, x, i)[1], want)
        assert_same(outside(w, x, i), want, 1e-12)


def test_a_long_loop_and_a_compiled_function_inside_are_one_graph(default_mode):
    step = la.compile(lambda x: x[::-1] + 1)

    def f(xp, x):
        for _ in range(600):
            x = step(x) if xp is la else x[::-1] + 1
        return x

    agree(f, (sample(5),), (sample(5, seed=1),))


def test_threads_share_one_compiled_function():
    f = la.compile(lambda x, k: la.sort(x * k).sum())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: f(np.ones(50_000), k), range(60))) == [50_000 * k for k in range(60)]


def test_it_pickles_and_takes_a_file_too_large_to_hold():
    f = pickle.loads(pickle.dumps(la.compile(helper)))
    assert_same(f(la.from_array(np.broadcast_to(1.0, (10**6, 10**5))))[5, :3], np.full(3, 2.0))
    huge = la.from_array(np.broadcast_to(1.0, (10**6, 10**5)))
    assert not la.compile(lambda s: huge * s)(2.0).evaluated


def test_lazy_arguments_are_written_only_on_success_and_no_result_shares_them():
    @la.compile
    def f(x, fails):
        x += 1
        return [x, x[1:]][2 * fails], x

    x = la.zeros(5000)
    with pytest.raises(IndexError):
        f(x, True)
    first, second = f(x, False)
    assert x.evaluated
    first += 1
    assert (x[0], first[0], second[0]) == (1, 2, 1)


def test_arguments_that_overlap_still_fuse():
    x = sample(9001)
    with counting() as counts:
        got = la.compile(lambda a, b, c: a * b + c)(x[1:], x[:0:-1], x[:-1])
    np.testing.assert_array_equal(got, x[1:] * x[:0:-1] + x[:-1])
    assert counts.kernels_launched == 1


@pytest.mark.parametrize("part", ["real", "imag"])
def test_a_part_of_a_complex_array_is_written_only_on_success(part):
    @la.compile
    def f(x, fails):
        x += 1
        return [None][fails]

    z, want = la.zeros(5000, complex), np.zeros(5000, complex)
    with pytest.raises(IndexError):
        f(getattr(z, part), True)
    f(getattr(z, part), False)
    getattr(want, part)[...] = 1
    assert_same(z, want)


def test_a_list_or_dict_that_is_given_twice_is_one():
    def f(first, others):
        first["w"][0] = first["w"][0] + 1
        others[0]["w"][0] = others[0]["w"][0] * 3
        others[1].append(len(first))
        del first["old"]
        return len(others[0])

    state = {"w": [np.ones(2)], "old": 0}
    assert la.compile(f)(state, (state, state["w"])) == 1
    np.testing.assert_equal(state, {"w": [np.full(2, 6), 2]})


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_dict_argument_gets_its_new_order(kind):
    @la.compile
    def touch(recent, key):
        recent[key] = recent.pop(key)

    x = np.ones(2)
    recent = kind(a=x, b=np.zeros(2), c=0)
    touch(recent, "a")
    assert list(recent) == ["b", "c", "a"]
    assert recent["a"] is x
