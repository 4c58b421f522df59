"""The JSON files of a Zarr store, in formats 2 and 3, which are read here without the Zarr package."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lazyarr.scheduler.window import Shape

DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute in which xarray keeps their names in format 2
_THIRD, _ARRAY, _ATTRIBUTES, _GROUP, _CONSOLIDATED = "zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"
ARRAY_FILES = _THIRD, _ARRAY  # one of which says how an array is laid out


class Variable(NamedTuple):
    """An array as xarray sees it. `dimensions` is None unless each has a name."""

    shape: Shape
    dimensions: tuple[str, ...] | None
    attributes: dict[str, Any]


def _document(path: Path) -> dict[str, Any]:
    """Empty if there is none, or it is damaged."""
    with suppress(ValueError):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    return {}


def is_array(path: Path) -> bool:
    return (path / _ARRAY).is_file() or _document(path / _THIRD).get("node_type") == "array"


def is_group(path: Path) -> bool:
    return (path / _GROUP).is_file() or _document(path / _THIRD).get("node_type") == "group"


def format_of(path: Path) -> int:
    """Of an array or a group."""
    return 3 if (path / _THIRD).is_file() else 2


def groups_of(folder: Path) -> Iterator[Path]:
    """The folder if it is a group, and then each group that this is in."""
    while folder != folder.parent and is_group(folder):
        yield folder
        folder = folder.parent


def variable(path: Path) -> Variable:
    if format_of(path) == 3:
        metadata = _document(path / _THIRD)
        attributes, names = metadata.get("attributes", {}), metadata.get("dimension_names")
    else:
        metadata, attributes = _document(path / _ARRAY), _document(path / _ATTRIBUTES)
        names = attributes.get(DIMENSIONS)
    shape, names = tuple(metadata.get("shape", ())), tuple(names or ())
    own = {key: value for key, value in attributes.items() if key != DIMENSIONS}
    return Variable(shape, names if len(names) == len(shape) and all(names) else None, own)


def variables(group: Path) -> dict[str, Variable]:
    return {path.name: variable(path) for path in sorted(group.iterdir()) if is_array(path)}


def data_variables(group: Path) -> list[str] | None:
    """The members that are no coordinates; or None unless the group has only arrays with named dimensions."""
    found = variables(group)
    has_others = any(path.is_dir() and path.name not in found for path in group.iterdir())
    if has_others or any(each.dimensions is None for each in found.values()):
        return None
    coordinates = {
        name
        for each in found.values()
        for name in (*(each.dimensions or ()), *str(each.attributes.get("coordinates", "")).split())
    }
    return [name for name in found if name not in coordinates]


class Consolidated(NamedTuple):
    """A group's copy of its members' metadata: its file, that file's text without the copy, and with the new one.

    In format 2 the file is nothing but the copy.
    """

    path: Path
    without: str | None
    updated: str


def consolidated(draft: Path, path: Path) -> Iterator[Consolidated]:
    """Each copy that must change when the array `draft` is moved to `path`.

    One that lacks the array's group is left alone, since Zarr opens no store that lists a member without its group.
    """
    for group in groups_of(path.parent):
        key, home = path.relative_to(group).as_posix(), path.parent.relative_to(group)
        copy = _document(group / _CONSOLIDATED)
        if (home / _GROUP).as_posix() in copy.get("metadata", ()) and format_of(draft) == 2:
            copy["metadata"] |= {f"{key}/{name}": _document(draft / name) for name in (_ARRAY, _ATTRIBUTES)}
            yield Consolidated(group / _CONSOLIDATED, None, json.dumps(copy, indent=2))
        copy = (metadata := _document(group / _THIRD)).pop("consolidated_metadata", None)
        if copy and (group == path.parent or home.as_posix() in copy["metadata"]):
            copy["metadata"][key] = _document(draft / _THIRD)
            updated = json.dumps(metadata | {"consolidated_metadata": copy}, indent=2)
            yield Consolidated(group / _THIRD, json.dumps(metadata, indent=2), updated)
