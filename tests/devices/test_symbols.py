"""The C functions that machine code calls, in the objects of each system."""

import ctypes

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import assert_same, counting

import lazyarr as la
from lazyarr.devices.cpu import jit, symbols

# For this processor, since LLVM may have been built for no other.
SYSTEMS = {"linux": "unknown-linux-gnu", "windows": "pc-windows-msvc-elf", "macos": "apple-darwin23"}

CALLS = """
    declare float @hypotf(float, float)
    declare float @ldexpf(float, i32)
    define float @scaled_size(float %x, float %y, i32 %exponent) nounwind {
        %size = call float @hypotf(float %x, float %y)
        %scaled = call float @ldexpf(float %size, i32 %exponent)
        ret float %scaled
    }
"""


def emitted(ir, system):
    machine = jit.machine_for(f"{llvm.get_process_triple().partition('-')[0]}-{SYSTEMS[system]}")
    symbols.supply(module := jit.optimised(llvm.parse_assembly(ir), machine))
    return machine.emit_object(module)


@pytest.mark.parametrize(
    ("system", "magic", "names"),
    [
        ("linux", b"\x7fELF", {"hypotf", "ldexpf"}),
        ("macos", b"\xcf\xfa\xed\xfe", {"hypotf", "ldexpf"}),
        ("windows", b"\x7fELF", {"_hypotf", "ldexp"}),
    ],
)
def test_an_object_names_what_it_calls_and_not_what_it_defines(system, magic, names):
    code = emitted(CALLS, system)
    assert code.startswith(magic)
    assert set(symbols.undefined(code)) == names
    assert symbols.undefined(emitted("define void @nothing() nounwind { ret void }", system)) == []


def test_a_missing_function_is_named_before_anything_jumps_to_it():
    with pytest.raises(RuntimeError, match=r"calls no_such_function, which this system lacks.*LAZYARR_DEVICE=numpy"):
        jit.loaded(CALLS.replace("hypotf", "no_such_function"))


def test_code_may_call_what_only_a_header_has_on_windows():
    code = jit.loaded(CALLS)
    function = ctypes.CFUNCTYPE(*[ctypes.c_float] * 3, ctypes.c_int)(code.address("scaled_size"))
    assert [function(3, 4, exponent) for exponent in (2, -149, -150, 200)] == [20, 5 * 2.0**-149, 2.0**-148, np.inf]


def test_a_large_frame_finds_the_probe_of_its_stack():
    """On Windows, a function whose frame is over a page calls `__chkstk`."""
    code = jit.loaded("""
        define i64 @through_memory(i64 %place) nounwind {
            %frame = alloca [4096 x i64]
            %slot = getelementptr i64, ptr %frame, i64 %place
            store volatile i64 %place, ptr %slot
            %found = load volatile i64, ptr %slot
            ret i64 %found
        }
    """)
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.address("through_memory"))(7) == 7


@pytest.mark.kernels
def test_float32_hypot_and_ldexp_run_in_kernels():
    x = np.resize(np.float32([3, -0.0, 1e-45, 3e38, np.inf, np.nan, 1.5]), 700)
    exponents = np.resize(np.int32([0, 1, -1, 127, -149, -150, 277, -277, 2**31 - 1, -(2**31)]), 700)
    with np.errstate(all="ignore"), counting() as counts:
        assert_same(la.ldexp(x, exponents), np.ldexp(x, exponents))
        np.testing.assert_allclose(la.hypot(x, x[::-1]).numpy(), np.hypot(x, x[::-1]), 2e-7)
    assert (counts.kernels_launched, counts.host_steps) == (2, 0)
