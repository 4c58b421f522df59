"""The compiled core. All else about the package is in pyproject.toml."""

import sys
from glob import glob
from pathlib import Path
from types import ModuleType

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

WRITERS_OF_LOOPS = [f"devices/{name}.py" for name in ("corners", "instruction_sets", "precompiled", "cpu/inner_loops")]


class BuildWithInnerLoops(build_ext):
    """lazyarr's own compiler writes the loops of the maths functions, which the core then links."""

    def build_extension(self, extension):
        package = sys.modules["lazyarr"] = ModuleType("lazyarr")  # the real one would need the core
        package.__path__ = [str(Path(__file__).resolve().parent)]
        from lazyarr.devices.cpu.inner_loops import write_precompiled

        path = Path(self.build_temp, "inner_loops").with_suffix(self.compiler.obj_extension)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_precompiled(path)
        extension.extra_objects = [str(path)]
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = ["/std:c11", "/fp:precise"]
        super().build_extension(extension)


core = Extension(
    "lazyarr.core.compiled",
    ["lazyarr/core/compiled.pyx"],
    depends=[*glob("lazyarr/core/*.h"), *glob("devices/codegen/*.py"), *WRITERS_OF_LOOPS],
    # More optimisation only makes the build longer. A fused multiply-add would change the bits of draws.
    extra_compile_args=["-O2", "-ftree-vectorize", "-g1", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"],
    include_dirs=[numpy.get_include(), "lazyarr/core"],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
)
setup(ext_modules=cythonize([core], build_dir="build"), cmdclass={"build_ext": BuildWithInnerLoops})
