"""How the cells of `interop/cells` show their results. To them this is other people's code."""

import hashlib
import json
import os
import sys
from contextlib import contextmanager

import numpy

MARK = "shown: "


def show(*values):
    print(MARK + json.dumps(described(values)))


@contextmanager
def cell(name):
    print(f"cell: {name}")
    try:
        yield
    except Exception as error:
        print(f"raised: {error!r}")


def described(x):
    package = type(x).__module__.partition(".")[0]
    if package == "lazyarr":
        assert os.environ.get("TAKES_LAZY_ARRAYS"), "a lazy array has got out"
        return described(numpy.asarray(x)[()])
    if isinstance(x, numpy.ndarray | numpy.generic):
        return [str(x.dtype), x.shape, described(x.tolist())]
    if isinstance(x, list | tuple | dict):
        return [described(each) for each in (x.items() if isinstance(x, dict) else x)]
    if package == "matplotlib":
        x.set_dpi(40)
        (canvas := sys.modules["matplotlib.backends.backend_agg"].FigureCanvasAgg(x)).draw()
        sys.modules["matplotlib.pyplot"].close("all")
        return hashlib.sha256(canvas.buffer_rgba()).hexdigest()
    if package == "pandas":
        return [str(x.dtypes), [list(map(str, axis)) for axis in x.axes], described(x.to_numpy())]
    if package == "xarray":
        return [x.dims, described(x.values), described({name: each.values for name, each in x.coords.items()})]
    return x if isinstance(x, bool | int | float | str) else str(x)
