import importlib
import inspect

import numpy as np
import numpy_programs
import pytest
from support import counting

import lazyarr as la

pytestmark = pytest.mark.also_kernels

PROGRAMS = dict(inspect.getmembers(numpy_programs, inspect.isfunction))


@pytest.mark.slow
@pytest.mark.parametrize("jit", ["auto", "always"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_result_with_only_the_import_changed(name, jit, monkeypatch):
    wanted = PROGRAMS[name]()
    monkeypatch.setenv("LAZYARR_JIT", jit)
    monkeypatch.setattr(numpy_programs, "np", la)
    assert_agree(PROGRAMS[name](), wanted)


@pytest.mark.parametrize("name", ["cavity_flow", "star_cluster", "tunnelling"])
def test_an_example_gives_numpys_result(name, default_mode, monkeypatch):
    example = importlib.import_module(name)
    with counting() as counts:
        la.eval(got := example.simulate(n=96, steps=3))
    assert counts.kernels_launched
    monkeypatch.setattr(example, "np", np)
    assert_agree(got, example.simulate(n=96, steps=3))


def assert_agree(got, wanted):
    for mine, theirs in zip(*(each if isinstance(each, tuple) else (each,) for each in (got, wanted)), strict=True):
        if isinstance(theirs, str):
            assert mine == theirs
        else:
            assert type(mine) is not np.ndarray
            np.testing.assert_allclose(np.asarray(mine), np.asarray(theirs), rtol=1e-9, atol=1e-11, strict=True)
