"""The plans of long programs outlast their process."""

import numpy as np
import pytest
from support import needs_modes, output_of

import lazyarr as la

LONG = """
    from lazyarr.scheduler import planner
    fuse, fused = planner.fuse, []
    planner.fuse = lambda *args: fused.append(1) or fuse(*args)

    def work(xp):
        x = xp.array(np.arange({size}.0))
        for step in range(20):
            x[1:] += x[:-1] / (step + {number}) + x.max()
            x = xp.sort(x % 9)
        return x

    print((work(la).numpy() == work(np)).all(), len(fused))
"""


def run(python, size=6000, number=1, **environment):
    return output_of(python(LONG.format(size=size, number=number), **environment))


def test_a_later_process_plans_nothing_unless_the_structure_differs(python):
    assert run(python, PYTHONHASHSEED="1") == ["True", "1"]
    assert run(python, number=2.5, PYTHONHASHSEED="2") == ["True", "0"]
    assert run(python, size=6001) == ["True", "1"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        pytest.param(lambda path: path.chmod(0o666), marks=needs_modes),
    ],
)
def test_a_damaged_plan_or_one_that_others_can_write_is_made_again(damage, python, tmp_path):
    assert run(python) == ["True", "1"]
    damage(*(tmp_path / "cache" / "plans").iterdir())
    assert run(python) == ["True", "1"]


def test_a_plan_with_a_function_of_the_users_is_not_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("LAZYARR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LAZYARR_JIT", "always")
    x, double = la.array(np.arange(7001.0)), la.vectorize(lambda x: 2 * x)
    for _ in range(30):
        x = double(x) / 2
    assert x.numpy().tolist() == list(range(7001))
    assert (tmp_path / "kernels").exists() and not (tmp_path / "plans").exists()
