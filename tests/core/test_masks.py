"""One mask on a large array: a pending selection, a fused write, or a write at once. NumPy is the oracle."""

import numpy as np
import pytest
from support import assert_same, counting, kinds, normal, real_strides

import lazyarr as la
from lazyarr.core import hooks, jobs_with_helpers
from lazyarr.graph import recording

STATEMENTS = [
    "r = x[m]",
    "r = x[m, ...] * 2",
    "r = x[rows]",
    "r = x[rows, 3]",
    "r = x[rows, ::-2]",
    "r = x.T[m.T]",
    "r = x[::2][m[::2]]",
    "r = x[np.asarray(m)]",
    "r = x[m].sum() * 0 + x[m].size",
    "x[m] = x[m] * x[m] + y[m]",
    "x[m] += 1",
    "x[y > limit] = -x[y > limit]",
    "x[rows] = x[rows] * y[rows]",
    "x[rows] = y[rows][::-1]",
    "x[m] = y[m.T.copy().T]",
    "x[m] = x[xp.roll(m, 1)]",
    "x[m] = x[m].copy()[::-1]",
    "x[rows, 2] = y[rows, 5] - 1",
    "x.T[m.T] = y.T[m.T] * 3",
    "x[m] = (y[m] > 0) * 1",
    "t = x[m] + 1; x[0] = 7; x[m] = t",
    "t = y[m]; m[:] = xp.roll(m, 3); x[m] = t",
    "r = x[m]; x[:] = 0; m[:] = False",
]


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize(("dtype", "limit"), [("f8", 0), ("f4", 2.3), ("i1", -9), ("i2", 9), ("c16", -1)])
def test_in_a_loop_and_before_it(statement, dtype, limit):
    data, other, code = normal((83, 101), dtype) * 3, normal((83, 101), seed=1), compile(statement, "loop", "exec")
    if dtype == "c16":
        data = data.round()  # so that products are exact
    for _ in range(18):
        results = []
        for xp in (la, np):
            x, y = xp.array(data), xp.array(other.round(0 if dtype == "c16" else 9))
            names = {"xp": xp, "np": np, "x": x, "y": y, "limit": limit, "m": y > limit, "rows": y[:, 0] > limit}
            exec(code, names)
            results.append((names.get("r", x), x))
        for got, wanted in zip(*results, strict=True):
            np.testing.assert_array_equal(np.array(got), wanted, strict=True)
            assert real_strides(got) == real_strides(wanted)


def test_a_masked_read_map_and_write_is_one_kernel_for_any_count():
    data = normal(50_000)
    for number, limit in enumerate([0.1, 0.5, -0.7]):
        z, c = la.array(data), la.array(data[::-1])
        near = (z < limit).eval()
        z[near] = la.sqrt(abs(z[near])) + c[near]
        assert kinds(z) == ["kernel"]
        with counting() as counts:
            assert_same(z, np.where(data < limit, np.sqrt(abs(data)) + data[::-1], data))
        assert counts.kernels_launched == 1 and not (number and counts.kernels_compiled)


def test_what_the_mask_leaves_out_cannot_fail():
    powers = la.array(np.arange(10_000) % 5 - 2)
    x, natural = la.full(10_000, 3), powers >= 0
    x[natural] = x[natural] ** powers[natural]
    assert x[:5].tolist() == [3, 3, 1, 3, 9]


def test_any_byte_but_zero_is_true():
    raw = np.arange(9001).astype(np.uint8) * (np.arange(9001) % 3 == 0)
    assert_same(la.arange(9001)[la.array(raw).view(bool)], np.flatnonzero(raw))


def test_a_value_of_another_length_is_refused():
    x = la.arange(9000.0)
    with pytest.raises(ValueError, match="shape"):
        x[x > 10] = x[x > 11]
    assert_same(x, np.arange(9000.0))


def test_one_template_serves_selections_of_any_length(monkeypatch):
    def work(xp, x, limit):
        chosen = x[x > limit]
        chosen *= 3
        return xp.where(chosen > 1, chosen.astype("f4"), 2 - chosen).clip(-2, 5) * [2]

    data, recorded, alignment = normal(20_000), [], recording._alignment
    monkeypatch.setattr(recording, "_alignment", lambda *args: recorded.append(args[0]) or alignment(*args))
    for limit in np.linspace(-1, 0, 6):
        recorded.clear()
        assert_same(work(la, la.array(data), limit), work(np, data, limit))
    assert recorded == ["multiply"]  # by a list, which broadcasts


def test_a_sparse_mask_that_is_written_to_selects_anew():
    data = np.arange(20_000.0)
    x, mask, numpys = la.array(data), la.array(data % 97 == 0), data % 97 == 0
    for place in range(40):
        np.testing.assert_array_equal(np.array(x[mask]), data[numpys], strict=True)
        x[mask], data[numpys] = x[mask][::-1], data[numpys][::-1]
        for each in (mask, numpys):
            each[place], each[97 * place] = True, False
    np.testing.assert_array_equal(np.array(x), data, strict=True)


@pytest.mark.parametrize("share", [0.2, 0.9, 1])
@pytest.mark.parametrize(("dtype", "row"), [("f8", ()), ("u1", ()), ("c16", ()), ("i2", (3,))])
def test_threads_share_a_selection(share, dtype, row, monkeypatch):
    monkeypatch.setenv("LAZYARR_NUM_THREADS", "3")
    monkeypatch.setattr(hooks, "compiling", None)
    rng, before = np.random.default_rng(1), jobs_with_helpers()
    data, mask = rng.integers(0, 99, (3_000_001, *row)).astype(dtype), rng.random(3_000_001) < share
    np.testing.assert_array_equal(np.array(la.array(data)[la.array(mask)]), data[mask], strict=True)
    assert jobs_with_helpers() > before
