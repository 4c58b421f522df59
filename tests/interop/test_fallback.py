"""Whatever NumPy has and lazyarr does not: it works, writes where NumPy writes, and is counted."""

import io
import pickle

import numpy as np
import pytest
from support import assert_same, counting, kinds, sample

import lazyarr as la

pytestmark = pytest.mark.usefixtures("default_mode")


def agree(mine, theirs):
    if isinstance(theirs, tuple | list):
        assert type(mine) is type(theirs)
        for pair in zip(mine, theirs, strict=True):
            agree(*pair)
    elif (type(theirs) is np.ndarray and theirs.dtype.char in "?bBhHiIlLqQefdFD") or isinstance(mine, la.Array):
        assert_same(mine, theirs)
    else:
        assert type(mine) is type(theirs)
        np.testing.assert_array_equal(mine, theirs, strict=True)


def run(program):
    """Run statements on both, and compare `r` and the arrays that they may write to."""
    eager, lazy = (
        {"np": xp, "numpy": np, "io": io, "x": xp.array(sample((4, 6))) + 0, "v": xp.arange(6.0)} for xp in (np, la)
    )
    exec(program, eager)
    with counting() as counts:
        exec(program, lazy)
    for name in ("r", "x", "v"):
        agree(lazy.get(name), eager.get(name))
    return counts


def test_every_public_name_and_attribute_exists():
    names = {}
    exec(
        "\n".join(f"from lazyarr{part} import *" for part in ("", ".linalg", ".fft", ".random")),
        names,
    )
    assert set(np.__all__ + np.linalg.__all__ + np.fft.__all__ + np.random.__all__) - set(names) == {"test"}
    living = [name for name in dir(np.ndarray) if hasattr(np.eye(2), name)]  # NumPy 2.3 lists some that only raise
    assert [name for name in living if not name.startswith("_") and not hasattr(la.Array, name)] == []
    with pytest.raises(AttributeError, match="nonesuch"):
        la.nonesuch  # noqa: B018


@pytest.mark.parametrize(
    "program",
    [
        "r = np.sort(x, axis=0), np.median(x), np.unique(x, return_counts=True), np.histogram(x, bins=3)",
        "r = np.linalg.lstsq(x.T, v)[:2], np.linalg.eigvals(x[:, :4]), np.histogram(x, 'auto'), np.bincount([1, 3])",
        "r = np.block([[x, x], [x, x]]), np.r_[v, 1:4], np.c_[v, v], np.interp(2.5, v, v), np.hanning(5)",
        "r = np.where(x > 2), x.nonzero(), x.cumsum(0), x.argsort(kind='stable'), v.searchsorted(2), x.tobytes()",
        "r = np.nanmax(x, initial=50), np.add(x, 1, order='F')",
        "r = np.power(2, [-1, 2], out=np.zeros(2, int), where=[False, True])",
        "r = np.add.accumulate(v), np.subtract.reduce(x, 1), np.add.reduceat(v, [0, 4]), np.add.reduce(v, initial=1)",
        "r = np.apply_along_axis(lambda row: np.max(row) * 2, 1, x), np.emath.sqrt(x), v.view('int64')",
        "file = io.BytesIO(); np.save(file, x); file.seek(0); r = np.load(file)",
        "r = np.array(['a', 'b']), np.zeros(2, object), x.astype(str)",
        "r = np.where(v > 2, 'y', 'n'), np.sum(np.ones(2, object))",
        "r = np.arange('2020-01', '2020-04', dtype='datetime64[M]'), np.concatenate([np.array(['a']), ['b']])",
        "z = v * np.clongdouble(1j) + 1; r = z, np.abs(z), z.real + v, x @ z",
        "m = np.ma.masked_less(v, 2); r = np.average(v, weights=m), np.add.outer(m, v), np.concatenate([m, m])",
        "r = np.ma.atleast_1d(v), np.ma.hsplit(x, 2)[0], np.linalg.diagonal(x)",
        "m = np.ma.masked_less(v, 2); r = np.mean(m), np.exp(m), np.sum(m), np.asarray(m)",
    ],
)
def test_results_are_numpys(program):
    assert run(program).host_steps


@pytest.mark.parametrize(
    "program",
    [
        "np.fill_diagonal(x, 9); np.put(v, [0, 1], [7, 8]); np.copyto(x[1], v); np.putmask(x, x < 0, 0)",
        "np.place(v, v > 3, [0]); np.put_along_axis(x, np.array([[0]] * 4), 5, 1)",
        "np.add.at(v, [0, 0, 1], 1); np.maximum.at(x[::2], (0, 1), 50); np.negative.at(v, [2])",
        "x[1:].sort(0); v[::-1].sort(); x.put([3], 4); r = x.T.sort()",
        "r = np.median(x, 0, out=x[0]); r += 1; np.median(x, 0, x[1]); numpy.nanmedian(x, 0, out=x[2])",
        "r = np.nanmedian(x.copy(), 0, np.empty(x.shape[1]), overwrite_input=True)",
        "out = numpy.zeros(6); r = np.add(v, 1, out=out) is out, np.sum(x, 0, out=out) is out, out.tolist()",
        "np.random.seed(1); np.random.shuffle(x); np.random.default_rng(0).shuffle(x.T); numpy.copyto(v, 3)",
        "x.T.flat[::5] = [1, 2]; v.flat[2] = 9; x.flat = 3 * x; r = x.flat[7], list(v.flat), x.T.flat[2:9]",
        "x.resize((5, 5), refcheck=False)",
        "earlier = x + 1; x.partition(0); x.sort(); r = earlier",
        "r = list(zip(x, v)); rng = np.random.default_rng(0); rng.shuffle(r); rng.shuffle(x=v)",
        "def f(row, log): row += len(log); log.append(0); return row\nr = np.apply_along_axis(f, 1, x, [v])",
        "np.trim_zeros(v[::2])[0] = 9; np.testing.assert_equal(x, x + 0); np.testing.assert_equal(v.sum(), 22)",
        "m = np.ma.array(v + 0, mask=v > 2); m[0] = 5; z = (v + 0).view(complex); z *= 2; r = m, z",
    ],
)
def test_writes_reach_the_argument(program):
    assert run(program).host_steps


@pytest.mark.parametrize(
    "program",
    [
        "a, b = np.split(x, 2, 1); a += b; r = np.array_split(v, 4); r[1][:] = 0; np.hsplit(x, [1])[0][:] = 5",
        "np.rot90(x)[0] = 1; np.flipud(x)[0] = 2; np.fliplr(x)[:, 0] *= 2; np.rollaxis(x, 1)[2] = 3",
        "r = np.atleast_2d(v), np.atleast_3d(v, x), np.atleast_1d(v[1]), np.atleast_1d([1, 2]); r[0][0, 0] = 7",
        "r = np.diagonal(x, 1), x.diagonal(-1) * 2, np.unstack(x, axis=1), np.unstack(v), np.split(x[:0], 2, 1)",
        "w = np.lib.stride_tricks.sliding_window_view(x * 2, (2, 3)); r = w.sum((2, 3)), w[1], w.reshape(-1)",
        "r = np.broadcast_arrays(x, v, 1.0)",
        "y = (x * 2).ravel()[::2]; r = np.lib.stride_tricks.as_strided(y, (4, 3), y.strides * 2)",
        "np.require(x, None, 'WO')[0] = 1; np.require(x.T, None, ['C'])[0] = 2; v.conj()[0] = 3; r = bytes(v)",
        "for k, each in zip(range(5), v.flat): v[k + 1] += each\nr = v.flat == 3, x.T.flat > 2, next(x.flat)",
        "part = v[:2]; v.resize((2, 3)); part[0] = 9; r = np.sum(x, where=[1, 0] * 3)",
        "import pickle; s = r = pickle.loads(pickle.dumps(v.sum())); s += 1; t = r.T; t += 1",
        "r = np.allclose(x, x + 1e-9), np.allclose(v, 0, atol=4), np.allclose(np.nan, np.nan, equal_nan=True)",
        "r = np.isscalar(x.sum()), np.isscalar(x), np.can_cast(x.dtype, 'f4'), np.iscomplexobj(x), np.iterable(v[0])",
        "r = [np.shares_memory(*pair) for pair in [(x, x[1]), (x[0], x[1]), (x, x.copy()), (v[::2], v[::-2])]]",
        "z = x * 1j; r = np.may_share_memory(x[:, 0], x[:, 1]), np.shares_memory(z, z.imag)",
        "y = x[1:]; y.shape = (2, 9); y[1, 0] = 50; x.real[0] = 1; x.view()[3, 3] = 2; r = y, x.imag, x.conj()",
        "r = [(a.flags.c_contiguous, a.flags['F'], a.flags.writeable, a.base is None) for a in (x, x.T + 1, x[:, 1])]",
        "r = np.add.reduce(x), np.maximum.reduce(x, 1, keepdims=True), np.multiply.outer(v, x), np.add.identity",
        "np.divide(1, v, out=x[0], where=v != 0); np.add(x, 1, x, where=[True, False] * 3); np.modf(v / 4, x[1], x[2])",
        "r = np.ndarray((2, 0), 'int8'), [isinstance(a, np.ndarray) for a in (x, x.sum(), numpy.ones(2), [1])]",
        "np.set_printoptions(precision=8); r = np.binary_repr(5)",
    ],
)
def test_what_needs_no_value_is_no_host_step(program, monkeypatch):
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    counts = run(program)
    assert counts.host_steps == counts.kernels_launched == 0


def test_a_sliding_window_fuses(any_kernels):
    y = la.lib.stride_tricks.sliding_window_view(la.arange(5000.0) * 2, 7).mean(-1)
    assert kinds(y) == ["kernel"]
    assert_same(y, np.lib.stride_tricks.sliding_window_view(np.arange(5000.0) * 2, 7).mean(-1))


@pytest.mark.parametrize(
    "statement",
    [
        "np.diagonal(x)[0] = 1",
        "np.lib.stride_tricks.sliding_window_view(v, 2)[0] = 1",
        "np.fill_diagonal(np.broadcast_to(v, (6, 6)), 1)",
        "x.flags.writeable = False; x[1:][0] = 1",
        "x.setflags(write=False); x.sort()",
        "x.T.shape = -1",
        "x[1:].resize(3)",
        "np.split(x, 3)",
        "np.sum(x, nonsense=1)",
        "np.add(x, 1, out=x, where=v)",
        "np.add(v.astype(int), 0.5, out=v.astype(int), where=v > 0)",
        "v += 1j",
        "np.linalg.eigvals(np.full((2, 2), np.nan))",
    ],
)
def test_errors_are_of_numpys_type(statement):
    with pytest.raises(Exception) as numpys:
        exec(statement, {"np": np, "x": sample((4, 6)), "v": np.arange(6.0)})
    public = next(kind for kind in numpys.type.__mro__ if kind.__module__ == "builtins")
    with pytest.raises(public):
        exec(statement, {"np": la, "x": la.array(sample((4, 6))), "v": la.arange(6.0)})


def test_a_view_that_numpy_returns_shares_writes():
    x = la.array(sample(8))
    la.lib.stride_tricks.as_strided(x, (2, 2), (32, 8))[1] = 0
    assert la.asanyarray(x) is la.require(x) is x
    assert x[4:6].tolist() == [0, 0]


@pytest.mark.parametrize("size", [5, 5000])
@pytest.mark.parametrize("function", ["ix_", "broadcast_arrays", "atleast_2d"])
def test_a_view_of_a_copy_is_not_taken_for_one_of_its_original(function, size):
    """The two lie in the same memory until one is written to."""

    def written(xp):
        x = xp.array(np.arange(size))
        y = x.copy()
        getattr(xp, function)(x, y)[1][...] = 7
        return x, y

    for _ in range(20):  # a line that has run often takes another way
        for got, want in zip(written(la), written(np), strict=True):
            assert_same(got, want)


def test_only_a_view_changes_with_numpy_data_that_it_came_from():
    data = np.arange(6.0)
    results = la.rot90(data.reshape(2, 3)), la.sort(data)
    data[:] = 0
    assert [each.sum() for each in results] == [0, 15]


def test_a_setting_turns_a_fallback_into_an_error(monkeypatch):
    monkeypatch.setenv("LAZYARR_FALLBACK", "error")
    x = la.arange(6.0) + 1
    for call, name in [
        (lambda: la.unwrap(x), "unwrap"),
        (x.dumps, "ndarray.dumps"),
        (lambda: la.hanning(5), "hanning"),
    ]:
        with pytest.raises(RuntimeError, match=f"{name}: .*LAZYARR_FALLBACK"):
            call()
    assert not x.evaluated
    monkeypatch.setenv("LAZYARR_FALLBACK", "warn")
    with pytest.raises(ValueError, match=r"LAZYARR_FALLBACK.*'warn'"):
        la.unwrap(x)


def test_other_distributions_give_numpys_numbers_as_lazy_arrays():
    def draws(xp):
        xp.random.seed(3)
        rng = xp.random.default_rng(3)
        again = pickle.loads(pickle.dumps(rng))
        legacy = xp.random.exponential(1, 3), xp.random.RandomState(1).randint(9, size=4)
        return *legacy, rng.poisson(xp.arange(3)), rng.choice(xp.arange(9), 4), again.beta(1, 2, 2), rng.random()

    agree(draws(la), draws(np))
    assert isinstance(la.random.default_rng(), np.random.Generator)
    assert isinstance(np.random.default_rng(), la.random.Generator)


def test_sub_packages_import():
    from lazyarr.lib.stride_tricks import sliding_window_view
    from lazyarr.polynomial.polynomial import polyval
    from lazyarr.typing import NDArray

    assert sliding_window_view is la.lib.stride_tricks.sliding_window_view
    assert NDArray is np.typing.NDArray
    assert_same(polyval(la.arange(3.0), [1, 2]), [1.0, 3, 5])
    with pytest.raises(ModuleNotFoundError, match=r"lazyarr\.nonesuch"):
        import lazyarr.nonesuch  # noqa: F401


def test_nothing_writes_to_a_read_only_array():
    x = la.arange(4.0).eval()
    with pytest.raises(ValueError, match="read-only"):
        la.add.at(x.numpy(), [0], 1)
    with pytest.raises(ValueError, match="elements repeat"):
        la.lib.stride_tricks.sliding_window_view(x, 2).setflags(write=True)


def test_a_subclass_of_ndarray_is_numpys():
    class Tagged(la.ndarray):
        pass

    assert type(la.arange(3).view(Tagged) + 1) is Tagged
    assert isinstance(np.ones(2).view(Tagged), la.ndarray)


def test_functions_pickle_by_name():
    for function in (la.sum, la.amax, la.exp, la.median, la.linalg.solve, la.split, la.random.rand):
        assert pickle.loads(pickle.dumps(function)) is function


def test_linalg_raises_under_a_strict_errstate_too():
    huge = np.diag([1e200, 1e200])
    for xp in (np, la):
        with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
            xp.linalg.det(xp.asarray(huge))
