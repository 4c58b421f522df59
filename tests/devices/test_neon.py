"""The code for Arm, which LLVM can write on any machine. `make test-arm` runs such code."""

import re

import llvmlite.binding as llvm
import pytest
from maths import FUNCTIONS
from support import FLOATS

import lazyarr as la
from lazyarr.devices.cpu import jit
from lazyarr.devices.instruction_sets import INSTRUCTION_SETS

(NEON,) = (each for each in INSTRUCTION_SETS if each.name == "neon")
FOR_HUGE_ARGUMENTS = {"sin", "cos", "tan", "fmod"}


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_maths_functions_are_vector_code(dtype):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine, x = jit.machine_for("aarch64-unknown-linux-gnu"), la.zeros(9000, dtype).eval()
    for name in FUNCTIONS:
        function = getattr(la, name)
        (step,) = la.plan(function(*[x] * function.nin)).steps
        text = machine.emit_assembly(jit.optimised(llvm.parse_assembly(jit.source(step.work.kernel, NEON)), machine))
        assert re.search(r"\bf(mla|mul|div)\s+v\d+\.(4s|2d)", text), name
        assert not re.search(r"\bf(madd|mul|div|add)\s+[sd]\d", text), name
        assert len(set(re.findall(r"\bbl\s+(\w+)", text))) <= (name in FOR_HUGE_ARGUMENTS), name
