"""What a new Zarr array takes from its group, from the array that it replaces, and from a `DataArray`.

The aim is that xarray and zarr-python both read exactly the saved values.
"""

from __future__ import annotations

import sys
import warnings
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy

from lazyarr.io.files import hidden, zarr_metadata, zarrs
from lazyarr.io.files.downloads import download
from lazyarr.io.files.paths import Place
from lazyarr.io.files.zarr_metadata import DIMENSIONS, Variable
from lazyarr.scheduler.window import Shape

UNNAMED = "__xarray_dataarray_variable__"  # by which `xarray.open_dataarray` knows an array that has no name
_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}
# These say how to read the stored numbers, or what they were, and would be wrong for others.
_OF_THE_OLD_VALUES = _PACKING | {"dtype", "valid_range", "valid_min", "valid_max", "actual_range"}
_OF_TIMES = {"units", "calendar"}


def name_of(labels: Any) -> str:
    name = UNNAMED if labels.name is None else str(labels.name)
    if Path(name).name != name or name[:1] in ("", "."):
        raise ValueError(f"save: the name {name!r} cannot be that of a Zarr array; rename the DataArray")
    return UNNAMED if name in labels.coords or name in labels.dims else name


def zarr_format(path: Place, given: dict[str, Any]) -> int:
    """That of its group, or else of what it replaces."""
    if zarr_metadata.is_group(path.parent):
        if given.get("zarr_format", own := zarr_metadata.format_of(path.parent)) not in (own, None):
            raise ValueError(f"save: {path.parent} has Zarr's format {own}, and would not list an array of another")
        return own
    is_replaced = zarr_metadata.is_array(path) or zarr_metadata.is_group(path)
    return given.get("zarr_format") or (zarr_metadata.format_of(path) if is_replaced else 3)


def options(path: Place, value: Any, labels: Any, version: int, given: dict[str, Any]) -> dict[str, Any]:
    """For `zarr.create_array`. `labels` is the value's `DataArray`, if it had one."""
    old = zarr_metadata.variable(path) if zarr_metadata.is_array(path) else None
    found = {"shape": value.shape, "dtype": value.dtype} | _kept_chunks(path, value, version, given)
    # xarray takes the fill value of format 2 for a missing one, and Zarr may leave out a chunk that is close to it.
    found |= {"config": zarrs.EVERY_CHUNK} | ({"fill_value": None} if version == 2 else {})
    found |= given | {"zarr_format": version}
    attributes = (_kept_attributes(old, value) if old else {}) if labels is None else _attributes_of(labels)
    attributes |= given.get("attributes") or {}
    if old and not attributes.keys() & _PACKING:
        _warn_of_packed_values(path, old, value)
    names = (
        found.pop("dimension_names", None) or attributes.pop(DIMENSIONS, None) or (labels is not None and labels.dims)
    )
    names = _dimensions(path, value.shape, old, tuple(map(str, names)) if names else None)
    if names is not None and version == 2:
        attributes[DIMENSIONS] = list(names)
    elif names:
        found["dimension_names"] = names
    return found | {"attributes": attributes}


def _kept_chunks(path: Place, value: Any, version: int, given: dict[str, Any]) -> dict[str, Any]:
    if zarr_metadata.is_array(path) and not given.keys() & {"chunks", "shards"}:
        with suppress(ValueError):
            if (old := zarrs.opened(path)).shape == value.shape and old.metadata.zarr_format == version:
                return {"chunks": old.chunks, "shards": old.shards}
    return {}


def _warn_of_packed_values(path: Place, old: Variable, value: Any) -> None:
    """What `load` gave has the numbers that marked missing values, which would now pass for real ones."""
    packing = {key: each for key, each in old.attributes.items() if key in _PACKING}
    is_marked_by_fill = old.dimensions is not None and zarr_metadata.format_of(path) == 2
    if not (packing or is_marked_by_fill) or (array := zarrs.opened(path)).dtype != value.dtype:
        return
    if is_marked_by_fill and array.metadata.fill_value is not None:
        packing["_FillValue"] = numpy.asarray(array.metadata.fill_value).item()
    if packing := {key: each for key, each in packing.items() if not _is_nan(each)}:
        cure = "If they are still packed, pass that as `attributes=`"
        warnings.warn(f"save: {path} gets these values as they are, and loses {packing}. {cure}", stacklevel=1)


def _is_nan(mark: Any) -> bool:
    """In format 3, xarray writes a float's as the text of its bytes, and a complex number's as two of those."""
    if isinstance(mark, list):
        return all(map(_is_nan, mark))
    with suppress(ValueError):
        mark = numpy.frombuffer(b64decode(mark), "<f8").item() if isinstance(mark, str) else mark
    return bool(mark != mark)


def _kept_attributes(old: Variable, value: Any) -> dict[str, Any]:
    stale = _OF_THE_OLD_VALUES | (_OF_TIMES if value.dtype.kind in "mM" else set())
    return {key: each for key, each in old.attributes.items() if key not in stale}


def _attributes_of(labels: Any) -> dict[str, Any]:
    plain = {
        str(key): each.tolist() if isinstance(each, numpy.ndarray | numpy.generic) else each
        for key, each in labels.attrs.items()
    }
    others = " ".join(str(name) for name in labels.coords if name not in labels.dims)
    return _kept_attributes(Variable((), None, plain), labels) | ({"coordinates": others} if others else {})


def _dimensions(
    path: Place, shape: Shape, old: Variable | None, given: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """xarray opens no store in which an array lacks their names, or in which one name has two sizes."""
    members = zarr_metadata.variables(path.parent) if zarr_metadata.is_group(path.parent) else {}
    others = [each for name, each in members.items() if name != path.name and each.dimensions is not None]
    sizes = {name: size for each in others for name, size in zip(each.dimensions or (), each.shape, strict=True)}
    if given is not None:
        if len(given) != len(shape):
            raise ValueError(f"save: {path} has {len(shape)} dimensions, but the names {given}")
        for name, size in zip(given, shape, strict=True):
            if sizes.get(name, size) != size:
                raise ValueError(f"save: {name!r} has the size {sizes[name]} in {path.parent}, and not {size}")
        return given
    if not others and not (old and old.dimensions is not None):
        return None
    alike = {each.dimensions for each in others if each.shape == shape}
    if old and old.dimensions is not None and len(old.shape) == len(shape):
        alike = {old.dimensions}
    names: list[str] = []
    for axis, size in enumerate(shape):
        fitting = {each[axis] for each in alike if each and sizes.get(each[axis], size) == size}
        fitting = fitting or {name for name in sizes if sizes[name] == size and shape.count(size) == 1}
        name = fitting.pop() if len(fitting) == 1 else f"{path.name}_dim_{axis}"
        while name in names or sizes.get(name, size) != size:
            name += "_"
        names.append(name)
    return tuple(names)


def write_coordinates(labels: Any, draft: Path, version: int) -> None:
    """As a new group. The variable itself will name those that are its own."""
    coordinates = labels.coords.to_dataset().reset_coords()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # without which xarray warns as it opens
        coordinates.drop_encoding().to_zarr(draft, zarr_format=version, consolidated=True)


def new_coordinates(labels: Any, path: Place) -> list[str]:
    """Those that the group of the variable at this path lacks. The others must be the same there."""
    present = zarr_metadata.variables(path.parent).keys() - {path.name}
    if shared := [name for name in labels.coords if name in present]:
        open_zarr = partial(sys.modules["xarray"].open_zarr, chunks=None, consolidated=False)
        with _on_disk(path.parent, shared) as group, open_zarr(group) as store:
            for name in shared:
                if not store[name].variable.equals(labels[name].variable):
                    raise ValueError(f"save: the coordinate {name!r} has other values in {path.parent}")
    return [str(name) for name in labels.coords if name not in present and name != path.name]


@contextmanager
def _on_disk(group: Place, names: list[str]) -> Iterator[Path]:
    """The group, or a copy of it with only these members."""
    if isinstance(group, Path):
        yield group
        return
    with hidden.drafts(group) as copy:
        for name in [*names, *group.members().keys() & zarr_metadata.NODE_FILES]:
            download(group / name, copy / name)
        yield copy
