"""Lists how lazyarr serves each of NumPy's functions and methods.

python tools/list_names.py > docs/numpy-names.md
"""

import inspect
import textwrap

import numpy

import lazyarr as la
from lazyarr.devices.libraries import LIBRARY
from lazyarr.interop import shadows

# Those that are made of the library's routines.
THROUGH_LIBRARY = {"dot", "inner", "tensordot", "einsum", "cov", "cumulative_sum", "cumulative_prod"}
THROUGH_LIBRARY |= {"nancumsum", "nancumprod", "load", "save"}
THROUGH_LIBRARY |= {prefix + name for prefix in ("", "nan") for name in ("median", "percentile", "quantile")}
THROUGH_LIBRARY |= {f"linalg.{name}" for name in ("matmul", "tensordot", "matrix_power", "multi_dot")}
THROUGH_LIBRARY |= {f"fft.{name}" for name in numpy.fft.__all__ if not name.endswith(("freq", "shift"))}
KINDS = {
    "Fused": "These are recorded, and fuse into kernels; or they need no value at all.",
    "Library step": "These call a routine of NumPy's, as a step of the plan that fuses with no other. Solvers and "
    "factorisations [run at their line](evaluation.md#errors), but for `det` and `slogdet`.",
    "Fallback": "These evaluate their arguments, run NumPy at once, and give lazy arrays. `stats().host_steps` counts "
    "the calls.",
}
HEAD = """# NumPy's names

<!-- Written by tools/list_names.py. -->

Every public function and method of NumPy's works. A lazy one also falls back for a dtype or an argument that it lacks.
[`random`](random.md) has its own page, and sub-packages that are not listed fall back.
On OpenCL, [some library steps and fallbacks](devices.md#where-work-runs) stay on the device."""


def kind_of(prefix, name, lazy):
    if name in lazy and prefix + name in {*LIBRARY, *THROUGH_LIBRARY}:
        return "Library step"
    is_shadowed = name in shadows.VIEWING | shadows.VIEWING_EACH | shadows.INSPECTING | {"as_strided"}
    return "Fused" if name in lazy or is_shadowed else "Fallback"


def kinds():
    found = {}
    modules = [("", numpy, la), ("linalg.", numpy.linalg, la.linalg), ("fft.", numpy.fft, la.fft)]
    for prefix, numpys, ours in [*modules, ("lib.stride_tricks.", numpy.lib.stride_tricks, la.lib.stride_tricks)]:
        lazy = vars(ours).get("LAZY", ())
        for name in getattr(numpys, "__all__", ("as_strided", "sliding_window_view")):
            thing = getattr(numpys, name)
            if (inspect.isroutine(thing) or isinstance(thing, numpy.ufunc)) and getattr(ours, name) is not thing:
                is_plain = not prefix or name in lazy or ours is la.lib.stride_tricks
                found[prefix + name] = kind_of(prefix, name, lazy) if is_plain else "Fallback"
    for name in dir(numpy.ndarray):
        if not name.startswith("_") and callable(getattr(numpy.ndarray, name)):
            if name == "resize" or getattr(la.Array, name).__doc__.startswith("This falls back"):
                found[f"ndarray.{name}"] = "Fallback"
            elif name not in ("item", "tolist"):
                found[f"ndarray.{name}"] = found.get(name, "Fused")
    return found


def page():
    found, parts = kinds(), [HEAD]
    for kind, meaning in KINDS.items():
        names = " ".join(f"`{name}`" for name in sorted(found) if found[name] == kind)
        parts += [f"## {kind}", meaning, textwrap.fill(names, 120)]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
