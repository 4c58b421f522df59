import inspect

import numpy as np
import numpy_programs
import pytest

import lazyarr as la

PROGRAMS = dict(inspect.getmembers(numpy_programs, inspect.isfunction))


@pytest.mark.parametrize("jit", ["auto", "always"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_result_with_only_the_import_changed(name, jit, monkeypatch):
    wanted = PROGRAMS[name]()
    monkeypatch.setenv("LAZYARR_JIT", jit)
    monkeypatch.setattr(numpy_programs, "np", la)
    got = PROGRAMS[name]()
    for mine, theirs in zip(*(each if isinstance(each, tuple) else (each,) for each in (got, wanted)), strict=True):
        if isinstance(theirs, str):
            assert mine == theirs
        else:
            assert type(mine) is not np.ndarray or np.iscomplexobj(mine.base)  # complex arrays stay NumPy's
            np.testing.assert_allclose(np.asarray(mine), np.asarray(theirs), rtol=1e-9, atol=1e-11, strict=True)
