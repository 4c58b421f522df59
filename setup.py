"""The compiled core. All else about the package is in pyproject.toml."""

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "lazyarr.core.compiled",
    ["lazyarr/core/compiled.pyx"],
    extra_compile_args=["-O2", "-ftree-vectorize", "-g1", "-ffp-contract=off", "-fno-math-errno"],
    include_dirs=[numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
)
setup(ext_modules=cythonize([core], build_dir="build"))
