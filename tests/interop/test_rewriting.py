"""Rewritten code does what the same code does as it is written, and fuses."""

import ast
import os
import textwrap
import warnings
from random import Random

import numpy as np
import pytest
from support import counting, real_strides

from lazyarr.interop.boundary import rewriting, steps

pytestmark = pytest.mark.kernels

PRELUDE = """
import numpy as np
a, b = np.arange(24.0).reshape(4, 6) % 5, np.arange(24).reshape(6, 4).T % 7
c, row = a[::-1], np.arange(6) - 2
def poke(x):
    x[...] = x + 1
    return 2
class Box:
    held = b
    @property
    def poked(self):
        poke(a)
        return a
    def __getitem__(self, key):
        return poke(b)
    def __add__(self, other):
        return spy(other)
    __radd__, __array_ufunc__ = __add__, None
box = Box()
"""


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.setenv("LAZYARR_JIT", "always")
    steps.switch(True)
    yield
    steps.switch(False)


def seen_in(source, is_rewritten):
    """All that the code shows to `spy`, and leaves in its globals."""
    seen = []

    def spy(x):
        if isinstance(x, np.ndarray):
            seen.append((type(x), x.dtype, x.shape, real_strides(x), x.flags.writeable, repr((x + 0).tolist())))
        else:
            seen.append((type(x).__name__, repr(x + 0) if isinstance(x, np.generic | float | int) else ""))
        return x

    def plain(tree):
        return compile(tree, "job.py", "exec")

    tree, names = ast.parse(PRELUDE + textwrap.dedent(source)), {"spy": spy}
    with warnings.catch_warnings(action="ignore"):
        try:
            exec(rewriting.compiled(tree, names, plain) if is_rewritten else plain(tree), names)
        except Exception as error:
            seen.append((type(error), str(error), error.__context__))
    for name in sorted(names.keys() - {"__warningregistry__"}):
        spy(names[name])
    return seen


def check(source):
    for got, wanted in zip(seen_in(source, True), seen_in(source, False), strict=True):
        assert got == wanted, source


def kernels_in(source):
    check(source)
    with counting() as counts:
        seen_in(source, True)
    return counts.kernels_launched


@pytest.mark.parametrize(
    "source",
    [
        "y = np.sqrt(a * a + b) / 2",
        "y = (abs(a - b) ** 2).sum(1)",
        "y = np.where(a > 2, a * 2, b).max()",
        "a[1:] = (a[:-1] + a[1:]) / 2",
        "y = box.held * 2 + box.held.T.T",
        "from numpy import maximum\ny = maximum(a * 2, b)",
        "y = ((a[:, None] - c[None]) ** 2).sum(-1)",
        "def f(x):\n t = x * 2\n u = t + 1\n return np.sqrt(u * t)\ny = f(a)",
    ],
)
def test_it_fuses(source):
    assert kernels_in(source) == 1


@pytest.mark.parametrize(
    "source",
    [
        "y = a * 2 + poke(a) + a",
        "y = (a + 1) * box.poked * (a + 1)",
        "y = (b + 1) * box[0] + b",
        "y = (a * 2 + 1) + box",
        "y = a * 2 + np.add(a, 1, a) + np.multiply(a, 2, out=a)",
        "y = a * 2 + a.clip(0, 1, a) + a.sum(0, None, a[0])",
        "y = a * 2 + row[:4]",
        "y = (b * 2) ** (row - 1)",
        "y = (a * 2 + 1)[9]",
        "y = (a * 2 + 1).T; y[0] = 0; spy(y.base); spy(y.flags.owndata)",
        "y = np.zeros(9000) * 2 + 1; spy(y.base); spy(y.flags.owndata); y.resize(9005)",
        "y = np.ma.masked_less(a, 2) * 2 + a * 3; spy(y.mask)",
        "y = a.astype(float, copy=False).T.ravel()[::2] * 1; z = (+a).astype(float, copy=False); z += 1",
        "y = [1] * 2 + [a.sum()]; z = 'a' * 2 + 'b'",
        "with np.errstate(all='raise'): y = a * 2 / a",
        "def f():\n t = a * 2 + 1\n a[0] = 9\n return t * t + 1\ny = f()",
        "def f():\n t = a * 2 + 1\n u = t\n u += 1\n return t * 2 + u\ny = f()",
        "def f():\n t = a * 2 + 1\n spy(locals()['t'])\n return t * t + 1\ny = f()",
        "def f():\n t = a * 2 + 1\n yield 1\n yield t * t + 1\ng = f(); next(g); poke(a); y = next(g)",
        "def f():\n t = a * 2 + 1\n u = t * t + (yield)\n yield u\ng = f(); next(g); poke(a); y = g.send(1)",
        "def f():\n try:\n  t = a * 2 + 1\n  u = t * t + row[:4]\n except ValueError:\n  return t\ny = f()",
        "def f():\n t = a * 2 + 1\n return t * 2 + 1 if t.any() else t\ny = f()",
        "def f():\n t = a * 2 + 1\n return t * 2 + (0 and t)\ny = f()",
        "def g():\n yield poke(a)\ndef f(i):\n t = a * 2 + 1\n u = [*i]\n return (t + 1).max()\ny = f(g())",
        "Box.__format__ = lambda *_: str(poke(a))\ndef f():\n t = a.T * 2\n u = f'{box}'\n return t + 1\ny = f()",
        "def f():\n t = a.T * 2 + 1\n box.poked[0] += (t + 1).sum()\nf()",
        "def f():\n t = b.T * 2 + 1\n box[0] += (t + 1).sum()\nf()",
        "y = 1j * (a * 2).mean(); z = (a * 2).max() == None; w = (-a * np.inf).min() ** 0.5; 1 / (1j * (a * 0).sum())",
        "import warnings; warnings.simplefilter('error'); y = (1 / a + 1).max()",
        "class C:\n __x = a\n def f(self): return self.__x * 2 + super().__hash__() * 0\ny = C().f()",
        "y = 1" + " + a" * 2000,
    ],
    ids=lambda source: source[:60],
)
def test_it_keeps_pythons_order_and_objects(source):
    check(source)


def test_code_that_looks_at_its_callers_variables_gets_them_or_an_error():
    source = """
        import sys
        def look(name):
            return sys._getframe(1).f_locals[name] != 0
        def f(x: np.ndarray, name):
            t = x * 2
            u = t + 1
            return look(name)
        y = f({}, "t")
    """
    check(source.format(3))
    assert "fused this local variable away" in seen_in(source.format("a"), True)[0][1]


LEAVES = ["a", "b", "c", "row", "a[1]", "b.T.T", "c[:, ::-1]", "box.held", "2", "0.5", "t", "t", "u", "u"]
EFFECTS = ["poke(a)", "poke(b)", "poke(t)", "box.poked", "box[1]", "spy(t)", "np.add(a, 1, out=a)", "row[:4]"]
FORMS = """
    ({} + {}); ({} - {}); ({} * {}); ({} % 7); (-{}); ({} > {}); abs({}); np.maximum({}, {}); np.where({} > 1, {}, {})
    ({}).sum(); np.sum({}, 0); ({}).max(axis=-1, keepdims=True); ({})[::-1]; ({}).T.T; ({})[0]; ({}).astype(int)
    spy({}); ({} if row[0] else {}); (u := {}); [{}, {}][1]; ({}, {})[0]; (lambda: {})(); ({}).copy(); np.roll({}, 1)
    len({})
"""
STATEMENTS = """
    t = {}; t = {}; u = {}; u = {}; t, u = {}, {}; t += {}; a[...] = {}; t[0] = {}; spy({}); u = t; spy(u)
    if row[2] == 0: t = {}; for _ in range(2): u = {}; with suppress(ValueError, TypeError, IndexError): t = {}
"""


def choices(text):
    return [each.strip() for each in text.strip().replace("\n", ";").split(";")]


def random_expression(random, depth):
    if not depth:
        return random.choice(EFFECTS if random.random() < 0.07 else LEAVES)
    form = random.choice(choices(FORMS)[: random.choice([3, 9, 99])])
    return form.format(*(random_expression(random, random.randrange(depth)) for _ in range(3)))


@pytest.mark.slow
def test_random_code():
    count = int(os.environ.get("PROGRAMS", 150))
    with counting() as counts:
        for seed in range(count):
            random = Random(seed)
            forms = random.choices(choices(STATEMENTS), k=random.randint(2, 5))
            lines = [form.format(*(random_expression(random, 3) for _ in range(2))) for form in forms]
            lines = ["from contextlib import suppress", "t = a * 2", "u = b + 1", *lines]
            body = "\n ".join([*lines, f"return {random_expression(random, 2)}"])
            check(f"def f():\n {body}\ny = f()" if seed % 4 else "\n".join(lines))
    assert counts.kernels_launched > count
