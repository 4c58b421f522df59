"""The places where xarray knows only NumPy's and Dask's arrays. No patch changes what it does with those."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from html import escape
from typing import Any

import numpy

from lazyarr.devices.interrupts import setting
from lazyarr.graph.array import Array
from lazyarr.graph.recording import as_array
from lazyarr.interop.patching import disguised, numpys, take_numpys

MANAGER = "lazyarr"

_is_ours = ContextVar("lazyarr_xarray", default=False)  # whether xarray is at work on chunked lazy arrays


def _is_chunked(x: object) -> bool:
    return type(x) is Array and hasattr(x, "chunks")


def _variables(labelled: Any) -> Iterable[Any]:
    """Of a `Dataset`, a `DataArray` or a `Variable`."""
    if hasattr(type(labelled), "variables"):
        return list(labelled.variables.values())
    return [labelled.variable, *labelled._coords.values()] if hasattr(type(labelled), "variable") else [labelled]


def _any_chunked(variables: Iterable[Any]) -> bool:
    return any(_is_chunked(each._data) for each in variables)


def _around(function: Any, wrapper: Callable[..., Any]) -> Any:
    """The wrapper gets the function, and then its arguments."""

    def stand_in(*args: Any, **options: Any) -> Any:
        return wrapper(function, *args, **options)

    disguised(wrapper, function)
    return disguised(stand_in, function)


def _wrap(function: Any, wrapper: Callable[..., Any]) -> None:
    """In each of xarray's modules that has imported the function."""
    stand_in, name = _around(function, wrapper), function.__name__
    for module in [module for path, module in list(sys.modules.items()) if path.startswith("xarray.")]:
        if vars(module).get(name) is function:
            setattr(module, name, stand_in)


def _mark(owner: Any, name: str, variables: Callable[..., Iterable[Any]]) -> None:
    """A call of this method is ours if any of its variables is. Those are found from its positional arguments."""

    def marking(method: Any, /, *args: Any, **options: Any) -> Any:
        with setting({_is_ours: _is_ours.get() or _any_chunked(variables(*args))}):
            return method(*args, **options)

    setattr(owner, name, _around(getattr(owner, name), marking))


def _tell_by_the_array(xarray: Any) -> None:
    """xarray asks the class for `chunks`, but only some lazy arrays have them."""
    core = xarray.namedarray.core
    name = "chunkedarray" if hasattr(core, "chunkedarray") else "_chunkedarray"  # as xarray 2026.9 has it
    protocol = getattr(core, name)

    class Test(type):
        def __instancecheck__(cls, x: object) -> bool:
            return hasattr(x, "chunks") if type(x) is Array else isinstance(x, protocol)

    setattr(core, name, Test(name, (), {}))


def _keep_reductions_lazy(xarray: Any) -> None:
    """A whole reduction passes for NumPy's scalar, which xarray would turn into an array, and so compute."""

    def kept(x: Any) -> Any:
        return as_array(x) if type(x) is Array and not x.ndim and _is_chunked(x) else x

    def compatible(make: Any, data: Any, fastpath: bool = False) -> Any:
        return make(kept(data), fastpath)

    _wrap(xarray.core.variable.as_compatible_data, compatible)
    _wrap(xarray.namedarray.core.from_array, lambda make, dims, data, attrs=None: make(dims, kept(data), attrs))


def _keep_the_manager(xarray: Any) -> None:
    """`chunk` with no manager named would hand a lazy array to Dask, and xarray itself calls it so."""

    def guess(function: Any, manager: Any) -> Any:
        return function(MANAGER if manager is None and _is_ours.get() else manager)

    _wrap(xarray.namedarray.parallelcompat.guess_chunkmanager, guess)
    for owner, name in ((xarray.Dataset, "chunk"), (xarray.Variable, "chunk"), (xarray.Dataset, "interp")):
        _mark(owner, name, lambda self, *_: _variables(self))
    _mark(xarray.core.groupby.GroupBy, "_binary_op", lambda self, *_: _variables(self._original_obj))


def _take_quantiles_whole(xarray: Any) -> None:
    """Unless Dask is installed, `quantile` would go block by block, and refuse a dimension with several chunks."""

    test = xarray.core.variable.module_available

    def is_available(module: str, *args: Any, **options: Any) -> Any:
        return (module == "dask" and _is_ours.get()) or test(module, *args, **options)

    xarray.core.variable.module_available = is_available
    _mark(xarray.Variable, "quantile", lambda self, *_: [self])


def _index(xarray: Any) -> None:
    """xarray assumes that an array with the Array API has no index arrays, and that NumPy's takes no chunked one."""
    indexing = xarray.core.indexing
    adapter, numpy_like = indexing.ArrayApiIndexingAdapter, indexing.NdArrayLikeIndexingAdapter

    def by_arrays(method: Any, self: Any, *args: Any) -> Any:
        if type(self.array) is Array:
            return getattr(numpy_like(self.array), method.__name__)(*args)
        return method(self, *args)

    def apart(method: Any, self: Any, key: Any) -> Any:
        return _selected(self.array, key.tuple) if _is_chunked(self.array) else method(self, key)

    def unless_lazy(check: Any, key: tuple[Any, ...]) -> None:
        check(tuple([each for each in key if type(each) is not Array]))

    adapter._vindex_get = _around(adapter._vindex_get, by_arrays)
    adapter._vindex_set = _around(adapter._vindex_set, by_arrays)
    adapter._oindex_set = _around(adapter._oindex_set, by_arrays)
    adapter._oindex_get = _around(adapter._oindex_get, apart)
    adapter.__getitem__ = _around(adapter.__getitem__, apart)
    _wrap(indexing._assert_not_chunked_indexer, unless_lazy)


def _selected(x: Array, key: tuple[Any, ...]) -> Array:
    """Along each axis by itself. The `values` of a view would be the memory of the whole, and so read all that."""
    key = tuple(map(_as_slice, key, x.shape))
    x = x[(*(each if isinstance(each, int | slice) else slice(None) for each in key), ...)]
    kept = [each for each in key if not isinstance(each, int)]
    for axis, each in reversed(list(enumerate(kept))):
        x = x if isinstance(each, slice) else x.take(each, axis)
    return as_array(x.copy("K"))


def _as_slice(index: Any, extent: int) -> Any:
    """If it is an array of evenly spaced places."""
    if type(index) is not numpy.ndarray or not index.size or not 0 <= index.min() <= index.max() < extent:
        return index
    if not index.ndim:
        return int(index)
    first, last, step = int(index[0]), int(index[-1]), int(index[1] - index[0]) if len(index) > 1 else 1
    if not step or (numpy.diff(index) != step).any():
        return index
    return slice(first, last + step if last + step >= 0 else None, step)


def _write_values(xarray: Any) -> None:
    """xarray hands an array that has no chunks on to netCDF4, which takes only NumPy's."""
    take_numpys(xarray.backends.common.ArrayWriter, "add", lambda x: x if _is_chunked(x) else numpys(x))


def _write_any_chunks(xarray: Any) -> None:
    """Pieces follow the store's chunks, whatever the variable's are. So xarray need only check a region's edges."""

    def as_one_chunk(check: Any, nd_v_chunks: Any, *args: Any, **options: Any) -> None:
        is_free = nd_v_chunks and _is_ours.get()
        check(tuple([(sum(each),) for each in nd_v_chunks]) if is_free else nd_v_chunks, *args, **options)

    _wrap(xarray.backends.chunks.validate_grid_chunks_alignment, as_one_chunk)
    _mark(xarray.backends.ZarrStore, "set_variables", lambda self, variables, *_: variables.values())


def _print_no_values(xarray: Any) -> None:
    def chunksize(x: Array) -> str:
        return f"chunksize={tuple([each[0] for each in x.chunks])}"

    def in_a_line(show: Any, variable: Any, max_width: int) -> Any:
        x = variable._data
        return f"lazyarr.Array<{chunksize(x)}>" if _is_chunked(x) else show(variable, max_width)

    def in_full(show: Any, array: Any) -> Any:
        x = getattr(array, "variable", array)._data
        return f"lazyarr.Array<shape={x.shape}, dtype={x.dtype}, {chunksize(x)}>" if _is_chunked(x) else show(array)

    def in_html(show: Any, array: Any) -> Any:
        """The array's own card has its plan, which may take seconds for each variable."""
        is_chunked = _is_chunked(getattr(array, "variable", array)._data)
        return f"<pre>{escape(in_full(None, array))}</pre>" if is_chunked else show(array)

    _wrap(xarray.core.formatting_html.short_data_repr_html, in_html)
    _wrap(xarray.core.formatting.inline_variable_array_repr, in_a_line)
    _wrap(xarray.core.formatting.short_data_repr, in_full)


def _group_without_flox(xarray: Any) -> None:
    """Where flox is installed it gets all grouped reductions, and it would take a lazy array whole."""

    def suits_flox(test: Any, labelled: Any) -> bool:
        return not _any_chunked(_variables(labelled)) and test(labelled)

    _wrap(xarray.core.utils.contains_only_chunked_or_numpy, suits_flox)


def _fill_and_fit_by_lines(xarray: Any) -> None:
    """`ffill`, `bfill` and `polyfit` have a way for Dask, and take any other array whole."""
    operations, manager = xarray.core.duck_array_ops, xarray.namedarray.parallelcompat.get_chunked_array_type

    def pushed(push: Any, x: Any, n: int | None = None, axis: int = -1) -> Any:
        if not _is_chunked(x):
            return push(x, n, axis)
        lines = manager(x).apply_gufunc(partial(_last_axis, push, n), "(i)->(i)", numpy.moveaxis(x, axis, -1))
        return manager(x).rechunk(numpy.moveaxis(lines, -1, axis), x.chunks)

    def fitted(fit: Any, lhs: Any, rhs: Any, rcond: Any = None, skipna: bool = False) -> Any:
        if not _is_chunked(rhs):
            return fit(lhs, rhs, rcond, skipna)
        factors, residuals = manager(rhs).apply_gufunc(
            partial(_fit_lines, xarray.core.nputils.least_squares, lhs, rcond, skipna),
            "(i)->(j),()",
            numpy.moveaxis(rhs, 0, -1),
            output_dtypes=[numpy.result_type(lhs, rhs.dtype)] * 2,
            output_sizes={"j": lhs.shape[1]},
        )
        return numpy.moveaxis(factors, -1, 0), residuals

    _wrap(operations._push, pushed)
    _wrap(operations.least_squares, fitted)


def _last_axis(push: Any, n: int | None, lines: Any) -> Any:
    return push(lines, n, -1)


def _fit_lines(fit: Any, lhs: Any, rcond: Any, skipna: bool, lines: Any) -> tuple[Any, Any]:
    factors, residuals = fit(lhs, lines.reshape(-1, lines.shape[-1]).T, rcond, skipna)
    return factors.T.reshape(*lines.shape[:-1], -1), residuals.reshape(lines.shape[:-1])


_PATCHES = (
    _tell_by_the_array,
    _keep_reductions_lazy,
    _keep_the_manager,
    _take_quantiles_whole,
    _index,
    _write_values,
    _write_any_chunks,
    _print_no_values,
    _group_without_flox,
    _fill_and_fit_by_lines,
)


def apply(xarray: Any) -> None:
    """Most of the names are private. If a release moves one, the other patches still hold."""
    for patch in _PATCHES:
        with suppress(AttributeError):
            patch(xarray)
