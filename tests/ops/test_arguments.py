"""Rare arguments and rare ways to pass them, against NumPy."""

import runpy

import numpy as np
import pytest
from random_calls import HOLDS, call_of, compare, parameters_of
from support import ROOT

import lazyarr as la

SEEDS = 24
UNDEFINED = {"empty", "empty_like", "lib.stride_tricks.as_strided"}  # these read memory that nobody wrote
# The next two are in docs/differences.md.
IGNORING_OUT = {"hfft", "ifft2", "irfft2"}
OTHER_ORDER = {"real", "imag", "iscomplex", "dot", "inner", "histogram2d", "histogramdd", "qr", "svd"}
NAMES = [
    name
    for name, kind in runpy.run_path(ROOT / "tools" / "list_names.py")["kinds"]().items()
    if kind != "Fallback" and name not in UNDEFINED and parameters_of(name) is not None
]


@pytest.mark.parametrize("share", range(8))
def test_random_calls_give_numpys_results(share):
    taken = []
    for name in NAMES[share::8]:
        short = name.rpartition(".")[2]
        for seed in range(SEEDS):
            text, hold = call_of(name, seed), list(HOLDS.values())[seed % len(HOLDS)]
            if short not in IGNORING_OUT or "out=" not in text:
                taken.append(compare(text, hold, strides=short not in OTHER_ORDER))
    assert np.mean(taken) > 0.4


@pytest.mark.parametrize("hold", HOLDS)
@pytest.mark.parametrize(
    "text",
    [
        "xp.iscomplexobj(x=array((2,), 'c8', 'C', 0))",
        "xp.can_cast(from_=array((2,), 'i1', 'C', 0), to='f4')",
        "xp.diagonal(a=array((2, 2), 'f8', 'C', 0)).flags.writeable",
        "xp.astype(array((2,), 'i1', 'C', 0), None)",
        "xp.abs(2**63, dtype=None)",
        "xp.mean(array((9, 2), 'u1', 'C', 0), 0, out=array((2,), 'i1', 'C', 0))",
        "xp.max(array((9, 2), 'f8', 'C', 0), 0, out=array((2,), 'u1', 'C', 0))",
        "xp.ptp(array((9, 2), 'i1', 'C', 0) * 14, 0, out=array((2,), 'i8', 'C', 0))",
        "xp.var(array((70,), 'f2', 'C', 14), out=array((), 'f8', 'C', 0))",
        "xp.cov(array((3,), 'f8', 'C', 0), bias=None)",
        "xp.dot(array((0,), 'i4', 'C', 0), [])",
        "xp.require(array((2, 3), 'f8', 'F', 0)[::-1], requirements='O')",
        "xp.require(array((2, 3), 'f8', 'F', 0), requirements='O').fill(1)",
        "xp.require(array((2, 3), 'f8', 'F', 0).T, requirements='O').fill(1)",
        "array((2, 3), 'f8', 'F', 0).copy(None)",
        "array((2, 3), 'f8', 'C', 0).sort(True)",
    ],
)
def test_a_rare_call_gives_numpys_result(text, hold):
    assert compare(text, HOLDS[hold])


def test_a_number_that_needs_a_forbidden_cast_is_refused():
    with pytest.raises(TypeError, match="equiv"):
        la.power(1e300, la.ones(2, "f2"), casting="equiv")
