"""The lesser instruction sets of x86-64, by masking features in NumPy, which lazyarr follows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from maths import FUNCTIONS, MASKS
from numpy._core._multiarray_umath import __cpu_features__
from support import output_of

pytestmark = pytest.mark.skipif(not __cpu_features__.get("X86_V3"), reason="needs AVX2, and NumPy 2.4's masks")

TESTS = Path(__file__).parents[1]

ASSEMBLY = """
    import re, llvmlite.binding as llvm
    from lazyarr.devices.cpu import jit

    words = set()
    for dtype in "float32", "float64":
        x = la.zeros(9000, dtype).eval()
        for function in map(la.__getattribute__, {names}):
            (step,) = la.plan(function(*[x] * function.nin)).steps
            module = jit.optimised(llvm.parse_assembly(jit.source(step.work.kernel)), jit._compiler())
            text = jit._compiler().emit_assembly(module)
            assert re.search("(mul|div)p[sd]", text) and not re.search("(mul|div|add)s[sd]", text), function
            words.update(re.findall(r"[xyz]mm|vfmadd", text))
            words.update(each.name for each in module.functions if each.is_declaration and "." not in each.name)
            words.update(re.findall(r"\\b_?(fmaf?|truncf?)\\b", text))
    print(*sorted(words))
"""
FOR_HUGE_ARGUMENTS = {name + suffix for name in ("sin", "cos", "tan", "fmod") for suffix in ("", "f")}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "wanted"), [("avx2", {"xmm", "ymm", "vfmadd"}), ("baseline", {"xmm"})])
def test_the_maths_functions_are_vector_code_of_that_set_alone(name, wanted, python):
    words = output_of(python(ASSEMBLY.format(names=list(FUNCTIONS)), LAZYARR_JIT="always", **MASKS[name]))
    assert set(words) - FOR_HUGE_ARGUMENTS == wanted


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "files"), [("avx2", ["accuracy"]), ("baseline", ["accuracy", "special", "complex"])], ids=str
)
def test_the_bounds_hold_and_the_bits_are_that_numpys(name, files):
    paths = [TESTS / "ops" / f"test_{each}.py" for each in files]
    chosen = "-m", "not long", "-k", "not (reference or plug-in or default or coefficients)"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *paths, *chosen], env=os.environ | MASKS[name], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout
