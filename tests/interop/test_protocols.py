"""Lazy arrays in NumPy's own functions, and in the libraries that are built on them."""

import json
import numbers

import numpy as np
import pytest
from support import assert_same, counting, normal, output_of

import lazyarr as la

pytestmark = pytest.mark.usefixtures("default_mode")

DATA = normal((30, 4))


@pytest.fixture
def x():
    return la.asarray(DATA) * 1


@pytest.mark.parametrize(
    "function",
    [
        np.exp,
        np.mean,
        np.add.reduce,
        np.flipud,
        np.zeros_like,
        lambda x: np.std(x, axis=0, ddof=1),
        lambda x: np.concatenate([x, DATA]),
        lambda x: np.where(x > 0, x, 0),
        lambda x: np.dot(DATA.T, x),
    ],
)
def test_numpys_functions_stay_lazy(function, x):
    with counting() as counts:
        y = function(x)
    assert not y.evaluated
    assert not counts.host_steps
    assert_same(y, function(DATA), rtol=1e-14)


def test_other_functions_give_numpys_result_and_are_counted(x):
    with counting() as counts:
        results = np.unique(x), np.linalg.lstsq(x, x)[0], np.add.reduceat(x, [0])
    assert counts.host_steps == 3
    wanted = np.unique(DATA), np.linalg.lstsq(DATA, DATA)[0], np.add.reduceat(DATA, [0])
    for got, want in zip(results, wanted, strict=True):
        assert type(got) is np.ndarray
        np.testing.assert_array_equal(got, want)


def test_xarray_stays_lazy(x):
    import xarray

    def program(data):
        array = xarray.DataArray(data, dims=("time", "place"), coords={"place": list("abcd")})
        anomaly = (array - array.mean("time", skipna=False)) / array.std("time", skipna=False)
        chosen = np.tanh(anomaly).isel(time=slice(5, None)).sel(place=["b", "d"]).T
        return chosen.where(chosen > 0).sum("place") + chosen.max("place") + chosen.mean("place")

    with counting() as counts:
        result = program(x)
    assert not result.data.evaluated
    assert not x.evaluated
    assert not counts.host_steps
    assert_same(result.data, program(DATA).data, rtol=1e-12)


def test_scipy_takes_them(x):
    from scipy import integrate, linalg, ndimage, optimize, signal, special, stats

    def program(xp, x):
        return (
            linalg.solve(x[:4], x[4]),
            ndimage.gaussian_filter(x, 1),
            signal.convolve(x[:, 0], x[0]),
            special.erf(x),
            stats.zscore(x),
            stats.norm.rvs(size=3, random_state=xp.random.default_rng(np.random.PCG64(0))),
            optimize.minimize(lambda p: xp.sum((p - x[0]) ** 2), xp.zeros(4)).x,
            integrate.solve_ivp(lambda t, y: -xp.sin(y), (0, 1), x[0]).y,
        )

    for got, want in zip(program(la, x), program(np, DATA), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("rounds", [1, 100])
@pytest.mark.parametrize(
    "use", ["df[m]", "df.iloc[m]", "df.loc[m, 'a']", "df.iloc[m, 0]", "df.iloc[:, m[:2]]", "df.a.iloc[m]"]
)
def test_pandas_takes_a_mask_for_a_mask(use, rounds, default_mode):
    import pandas

    df, numbers = pandas.DataFrame({"a": np.arange(5.0), "b": np.arange(5) * 3}), la.asarray(np.arange(5))
    for _ in range(rounds):
        mask = numbers > 1
    assert mask.evaluated == (rounds > 1) and not isinstance(mask, np.ndarray)
    assert eval(use, {"df": df, "m": mask}).equals(eval(use, {"df": df, "m": np.arange(5) > 1}))


@pytest.mark.parametrize("kind", ["np.float64(3)", "xp.sum(xp.ones(3))", "xp.array(3.0)", "3.0"])
@pytest.mark.parametrize("use", ["transpose(s)", "squeeze(s, -1)", "reshape(s, (), 'F')", "moveaxis(s, [], [])"])
def test_a_scalar_that_is_rearranged_stays_one(kind, use):
    got, want = (eval(f"xp.{use}", {"xp": xp, "s": eval(kind, {"xp": xp, "np": np})}) for xp in (la, np))
    assert (got, isinstance(got, np.generic)) == (want, isinstance(want, np.generic))


def test_pandas_takes_them_and_keeps_its_index(x):
    import pandas

    frame = pandas.DataFrame(x, columns=list("abcd")).assign(e=x[:, 0] * 2)
    np.testing.assert_array_equal(frame, np.column_stack([DATA, DATA[:, 0] * 2]))
    series = pandas.Series(x[:3, 0], index=list("uvw"))
    for result in (la.exp(series), x[:3, 1] + series, series * x[:3, 1]):
        assert list(result.index) == list("uvw")
    assert series[(x[:3, 0] > 0).numpy()].tolist() == DATA[:3, 0][DATA[:3, 0] > 0].tolist()


def test_scikit_learn_takes_them(x):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import train_test_split

    weights = la.arange(4.0)
    train, test, known, unknown = train_test_split(x, x @ weights, random_state=0)
    model = LinearRegression().fit(train, known)
    np.testing.assert_allclose(model.coef_, weights, atol=1e-12)
    assert model.score(test, unknown) == pytest.approx(1)


def test_matplotlib_draws_the_same_picture(x):
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    def picture(x):
        canvas = FigureCanvasAgg(figure := Figure((4, 3), dpi=50))
        axes = figure.subplots(2, 2).flat
        axes[0].plot(x[:, 0], x[:, 1])
        axes[1].imshow(x)
        axes[2].hist(x[:, 2])
        axes[3].scatter(x[:, 0], x[:, 1], c=x[:, 2])
        axes[3].axhline(x.max())
        canvas.draw()
        return np.array(canvas.buffer_rgba())

    np.testing.assert_array_equal(picture(x), picture(DATA))


def test_a_scalar_passes_for_the_number_that_numpy_would_give(x):
    for mine, theirs in [(x.mean(), DATA.mean()), (x[0, 0], DATA[0, 0]), (x.argmax(), DATA.argmax()), (x, DATA)]:
        for kind in (float, int, numbers.Real, numbers.Integral, np.floating, np.generic):
            assert isinstance(mine, kind) == isinstance(theirs, kind)
    assert isinstance(x.mean(), la.Array) and type(x[0, 0]) is np.float64
    assert json.dumps(la.sqrt(4.0)) == "2.0"


def test_sparse_matrices_mix_with_them(x):
    from scipy import sparse

    def program(xp, x):
        m, step = sparse.csr_array(DATA[:4]), x[1, 0] - x[0, 0]
        return (m / step**2).toarray(), (m * step).toarray(), x @ m, m @ x.T, m + x[:4], x[:4] - m

    for got, want in zip(program(la, x), program(np, DATA), strict=True):
        np.testing.assert_allclose(got, want)


@pytest.mark.parametrize("first", ["lazyarr", "numba, pandas, xarray"])
@pytest.mark.long
def test_libraries_are_adapted_whichever_is_imported_first(first, python):
    script = f"""
        import {first}
        import lazyarr as la, numba, pandas, xarray
        x = la.arange(4.0) * 2
        labelled = xarray.DataArray(x.reshape(2, 2), dims=("t", "x"))
        print(numba.njit(lambda a: la.sqrt(a).max() > 2)(x), pandas.Series([x.sum()]).dtype)
        print(*pandas.Series(x).iloc[x > 3], *labelled.isel(t=labelled.argmax("t")).values)
    """
    assert output_of(python(script, prelude="")) == ["True", "float64", "4.0", "6.0", "4.0", "6.0"]
