"""Standing in for another library's function."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import numpy

from lazyarr.graph.array import Array


def disguised(stand_in: Any, function: Any) -> Any:
    """With the function's name and file, by which its library finds the user's line for a warning."""
    stand_in.__code__ = stand_in.__code__.replace(co_filename=function.__code__.co_filename, co_name=function.__name__)
    return update_wrapper(stand_in, function)


def numpys(x: Any) -> Any:
    if type(x) is not Array:
        return x
    return x._number("pandas") if isinstance(x, numpy.generic) else numpy.asarray(x)


def take_numpys(owner: Any, name: str, convert: Callable[[Any], Any] = numpys) -> None:
    """From now on the function gets NumPy's arrays and scalars for lazy ones. It shows in no traceback or warning."""
    function = getattr(owner, name)

    def converting(*args: Any, **options: Any) -> Any:
        if options or Array in map(type, args):
            args, options = tuple(map(convert, args)), {key: convert(x) for key, x in options.items()}
        try:
            return function(*args, **options)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    disguised(converting, function)
    setattr(owner, name, staticmethod(converting) if name == "__new__" else converting)
