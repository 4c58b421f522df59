"""Errors that depend on values come at their line too; and an index whose range is known stays lazy."""

from contextlib import suppress
from random import Random

import numpy as np
import pytest
from support import INTEGERS, assert_same, counting, from_vast_source, kinds, sample

import lazyarr as la
from lazyarr.graph import intervals
from lazyarr.runtime import flush

OPERANDS = """
i = xp.arange(n) * 1
f, narrow = i * 1.0, i.astype("int8")
table, singular = f.reshape(-1, 2) + 0, xp.zeros((3, 3)) + f[:3]
bad, negative, holed = xp.where(f == 1, n + 3.0, f).astype(int), i - 1, xp.where(f == 1, np.nan, f)
nan, large = holed.sum(), (i * 0 + 300).max()
"""
FAULTS = """
    f[bad]; table[:, bad]; table[i % 2, bad]; f[-bad - 1]; f[bad.astype('uint64')]; f[bad.astype('>i4')]; f[i + 1]
    f[bad[::-1]]; f[bad[1:2].reshape(())]; table[:, :0][bad]; table[bad[:0], bad[1:2].reshape(())]; f[i % 3 - n - 1]
    f[bad] = 1; f[bad] += 1; f.take(bad); xp.take(f, bad, out=f); xp.take_along_axis(f, bad, 0); f.flat[bad]
    xp.put_along_axis(f, bad, 1, 0); xp.choose(bad, [f, f]); xp.add.at(f, bad, 1); xp.add.reduceat(f, bad)
    xp.eye(3)[bad]; xp.ones(200)[(i % 2 * 127).astype('int8') * 2 // 2 * 300]; f[xp.argsort(f) + 1]
    xp.searchsorted(f, f, sorter=bad * 0 + n)
    i ** negative; 2 ** negative; i ** negative.min(); xp.power.outer(i[:2], negative); xp.power.reduce(-i)
    xp.power.accumulate(-i)
    xp.linalg.inv(singular); xp.linalg.solve(singular, f[:3]); xp.linalg.cholesky(singular)
    xp.linalg.matrix_power(singular, -1); xp.linalg.norm(singular * nan, 2)
    xp.repeat(f, negative); xp.repeat(f, negative.min()); xp.bincount(negative); xp.nanargmax(f * nan)
    xp.nanargmin(xp.stack([f, f * nan]), 1); xp.histogram(holed); xp.histogram(f, -f[:3]); xp.histogram2d(holed, f)
    xp.average(f, weights=f * 0); xp.random.default_rng(0).normal(0, negative)
    i[0] = nan; i[:2] = nan; i[xp.array(0)] = nan; i.fill(nan); i[:2] = [nan, 1]; i.flat[0] = nan; narrow[0] = large
    narrow[...] = large; narrow[0] += large; xp.array([large], 'int8'); xp.pad(i, 1, constant_values=nan)
    i.max(initial=nan); i.max(initial=nan, where=i > 0)
"""
STRICT_FAULTS = """
    f / f; xp.log(f); (f + 1e308).sum(); (f + 1e200) @ (f + 1e200); i // i; holed.astype(int); large / 0
    xp.where(f > 0, 1e300, f.astype('float32')); xp.divide.reduce(f[::-1])
"""
# NumPy casts these scalars, which it refuses elsewhere.
CASTS = "narrow[[0]] = large; narrow[i > 0] = large; narrow.flat[:2] = large; narrow[0] = xp.asarray(large)"


def lines_of(text):
    return [line.strip() for line in text.strip().replace("\n", ";").split(";")]


def outcome(xp, line, size, state="ignore", rounds=1):
    """The types of the errors, and the arrays afterwards."""
    names, errors, code = {"xp": xp, "np": np, "n": size}, [], compile(line, __file__, "exec")
    with np.errstate(all="ignore"):
        exec(OPERANDS, names)
    for _ in range(rounds):
        try:
            with np.errstate(all=state):
                exec(code, names)
        except (ValueError, IndexError, ArithmeticError) as error:
            errors.append(type(error))
    return errors, [names[name] for name in ("i", "f", "narrow", "table", "bad", "holed")]


def check_outcome(line, *args, **options):
    (got, mine), (wanted, theirs) = (outcome(xp, line, *args, **options) for xp in (la, np))
    assert got == wanted, line
    la.eval(mine)
    for x, y in zip(mine, theirs, strict=True):
        assert_same(x, y, context=line)
    return wanted


@pytest.mark.slow
@pytest.mark.parametrize("size", [6, 6000])
def test_a_fault_in_the_values_raises_at_its_line_and_leaves_all_readable(size, any_mode):
    for line in lines_of(FAULTS):
        assert check_outcome(line, size), line
    for line in lines_of(STRICT_FAULTS):
        assert check_outcome(line, size, "raise") == [FloatingPointError]
    for line in lines_of(CASTS):
        assert not check_outcome(line, size)


@pytest.mark.parametrize("size", [6, 6000])
def test_it_does_so_in_each_round_of_a_loop(size):
    for line in lines_of(FAULTS):
        assert len(check_outcome(line, size, rounds=20)) == 20, line
    for line in lines_of(CASTS):
        assert not check_outcome(line, size, rounds=20)


def test_work_from_before_a_strict_errstate_raises_nothing_in_it(any_mode):
    for size in (6, 6000):
        quotients = la.zeros(size) / 0
        with np.errstate(all="raise"):
            assert np.isnan(quotients.numpy()).all()


@pytest.mark.parametrize(
    "index",
    [
        "xp.arange(5000)[::-1]",
        "xp.arange(2500) * 2 - 5000",
        "wild % 5000",
        "wild.clip(0, 4999)",
        "wild & 4095",
        "abs(wild.astype('int8')) * 3",
        "wild.astype('uint8')",
        "xp.where(wild > 0, wild % 7, -1)",
        "xp.minimum(xp.maximum(wild, 1), 5000) - 1",
        "(wild % 5000)[wild % 11]",
        "stored * 2 + 1",
    ],
)
def test_an_index_of_known_range_is_not_evaluated_and_fuses(index, any_kernels):
    def program(xp):
        names = {"xp": xp, "wild": (xp.array(sample(5000)) * 1e4).astype(int), "stored": xp.array(sample(5000, int))}
        return xp.array(sample(5000, seed=1))[eval(index, names)] + 1

    with counting() as counts:
        y = program(la)
    assert not counts.kernels_launched and not counts.host_steps
    assert [kind for kind in kinds(y) if kind != "transfer"] == ["kernel"] * (1 + ("[wild" in index))
    assert_same(y, program(np))


def test_a_sorting_order_is_not_evaluated():
    x = la.array(sample(5000))
    order = la.argsort(x)
    y = x[order]
    assert not order.evaluated
    assert_same(y, np.sort(sample(5000)))


@pytest.mark.parametrize(
    "write",
    [
        "i[1] = 9000",
        "i[1:3] = 9000",
        "i[[1]] = 9000",
        "i += 9000",
        "i += 9000; i.eval()",
        "np.asarray(i)[1] = 9000",
        "memoryview(i)[1] = 9000",
        "i.put(1, 9000)",
        "i.view('uint8')[9] = 99",
    ],
)
@pytest.mark.parametrize("size", [6, 6000])
@pytest.mark.also_kernels
def test_a_write_to_an_index_array_has_it_checked_again(write, size):
    x, code = la.array(sample(size)), compile(write, __file__, "exec")
    for _ in range(20):
        i = la.array(np.arange(size))
        exec("x[i].eval()", {"x": x, "i": i})  # at a new line, which is recorded
        exec(code, {"i": i, "np": np})
        with pytest.raises(IndexError):
            exec("x[i]", {"x": x, "i": i})


@pytest.mark.parametrize("size", [6, 600_000])
def test_numpys_index_array_counts_as_it_was_at_the_line(size, any_mode):
    data, indices = sample(size), np.arange(size)[::-1].copy()
    x, shared, target = la.array(data), la.asarray(indices), la.zeros(size)
    whole, part, moved = x[indices], x[shared[:2]], x[shared - 1]
    target[shared] = x
    indices[1] = 1 << 40
    for key in (indices, shared, shared[:2], shared - 1):
        with pytest.raises(IndexError):
            x[key]
    for got, wanted in [(whole, data), (part, data[-2:]), (moved, np.roll(data, 1)), (target, data)]:
        assert_same(got, wanted[::-1])


def test_a_boolean_of_any_byte_counts_as_one(any_mode):
    flags = la.array(np.full(5000, 200, "uint8").view(bool))
    assert_same(la.arange(2.0)[flags.astype(int)], np.ones(5000))


def test_an_index_too_large_to_store_is_checked_and_not_stored(monkeypatch):
    monkeypatch.setattr(flush, "MAX_STORED_BYTES", 1000)
    x, index = la.arange(5000), (la.arange(10_000) / 2).astype(int)
    y = x[index]
    assert not index.evaluated
    with pytest.raises(IndexError, match="index 5000"):
        x[index + 1]
    assert_same(y, np.arange(10_000) // 2)


@pytest.mark.parametrize("line", ["x[s]", "x ** -s", "la.nanargmax(s * np.nan)", "la.linalg.inv(s[:, None] * s)"])
def test_only_a_source_too_large_to_hold_raises_later(line):
    names = {"la": la, "np": np, "x": la.arange(3)}
    with pytest.raises((IndexError, ValueError)) as early:
        eval(line, names | {"s": la.from_array(np.array([0, 1, 7]))})
    y = eval(compile(line, "job.py", "eval"), names | {"s": from_vast_source(np.array([0, 1, 7]))})
    with pytest.raises(early.type, match=r"recorded at job.py:1"):
        y.eval()


STEPS = """
    -a; abs(a); a ** 2; a + b; a - b; a * b; a // b; a % b; a >> b; a & b; xp.minimum(a, b); xp.maximum(a, b); a[::-1]
    xp.where(a > b, a, b); a.clip(b, 100); xp.sort(a); xp.argsort(a); a.argmax() + a * 0; a.sum() + a * 0; a.max() - a
    xp.searchsorted(xp.sort(a), a); a[xp.arange(9) % 4]; a > b
"""


def test_no_inferred_interval_is_too_narrow():
    random, narrowed = Random(0), 0
    for _ in range(400):
        start = np.array(random.choices([-128, -3, -1, 0, 1, 2, 5, 127, 2**31, 2**63 - 1], k=9))
        pairs = [(la.array(start), start), (la.arange(9), np.arange(9)), (la.arange(9) - 4, np.arange(9) - 4)]
        for _ in range(5):
            step = random.choice([*lines_of(STEPS), *(f"a.astype({each!r})" for each in ["bool", *INTEGERS])])
            a, b = random.choice(pairs[-2:]), random.choice([*pairs, *((n, n) for n in (0, 1, 3, -2, 64, 100))])
            with np.errstate(all="ignore"), suppress(TypeError, OverflowError):
                theirs = eval(step, {"xp": np, "a": a[1], "b": b[1]})
                if theirs.dtype.kind != "f":
                    pairs.append((eval(step, {"xp": la, "a": a[0], "b": b[0]}), theirs))
        for mine, theirs in pairs:
            found = intervals.known(mine)
            assert found.low <= int(theirs.min()) and int(theirs.max()) <= found.high
            narrowed += found != intervals.limits(mine.dtype)
    assert narrowed > 600
