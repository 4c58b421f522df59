"""The JSON files of a Zarr store, in formats 2 and 3, which are read here without the Zarr package."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from lazyarr.io.files.paths import Place
from lazyarr.scheduler.window import Shape

DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute in which xarray keeps their names in format 2
_THIRD, _ARRAY, _ATTRIBUTES, _GROUP, _CONSOLIDATED = "zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"
ARRAY_FILES = _THIRD, _ARRAY  # one of which says how an array is laid out
NODE_FILES = *ARRAY_FILES, _GROUP  # one of which makes a folder an array or a group
SAVING = re.compile(r"\.lazyarr-\w+\.saving")  # the hidden folder of a save to a URL

Where = TypeVar("Where", bound=Place)


class Variable(NamedTuple):
    """An array as xarray sees it. `dimensions` is None unless each has a name."""

    shape: Shape
    dimensions: tuple[str, ...] | None
    attributes: dict[str, Any]


def _contents(path: Place) -> bytes | None:
    """A bucket that may not be listed answers for a missing object as it does for a forbidden one."""
    with suppress(FileNotFoundError, PermissionError):
        return path.read_bytes() if not isinstance(path, Path) or path.is_file() else None
    return None


def _parsed(contents: bytes | None) -> dict[str, Any]:
    """Empty if there is none, or it is damaged."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(contents or b"{}"))
    return {}


def _document(path: Place) -> dict[str, Any]:
    return _parsed(_contents(path))


def is_metadata(key: str) -> bool:
    return key.rpartition("/")[2] in (*NODE_FILES, _ATTRIBUTES, _CONSOLIDATED)


def is_array(path: Place) -> bool:
    return _document(path / _THIRD).get("node_type") == "array" or _contents(path / _ARRAY) is not None


def is_group(path: Place) -> bool:
    return _document(path / _THIRD).get("node_type") == "group" or _contents(path / _GROUP) is not None


def format_of(path: Place) -> int:
    """Of an array or a group."""
    return 2 if _contents(path / _THIRD) is None else 3


def groups_of(folder: Where) -> Iterator[Where]:
    """The folder if it is a group, and then each group that this is in."""
    while is_group(folder):
        yield folder
        if folder == (folder := cast(Where, folder.parent)):
            return


def _folders(group: Place) -> list[Place]:
    if isinstance(group, Path):
        return [path for path in sorted(group.iterdir()) if path.is_dir()]
    names = (name for name, file in sorted(group.members().items()) if not file)
    return [group / name for name in names if not name.startswith(".lazyarr-")]  # which on a disk lie outside it


def variable(path: Place) -> Variable:
    if format_of(path) == 3:
        metadata = _document(path / _THIRD)
        attributes, names = metadata.get("attributes", {}), metadata.get("dimension_names")
    else:
        metadata, attributes = _document(path / _ARRAY), _document(path / _ATTRIBUTES)
        names = attributes.get(DIMENSIONS)
    shape, names = tuple(metadata.get("shape", ())), tuple(names or ())
    own = {key: value for key, value in attributes.items() if key != DIMENSIONS}
    return Variable(shape, names if len(names) == len(shape) and all(names) else None, own)


def variables(group: Place) -> dict[str, Variable]:
    return {path.name: variable(path) for path in _folders(group) if is_array(path)}


def data_variables(group: Place) -> list[str] | None:
    """The members that are no coordinates; or None unless the group has only arrays with named dimensions."""
    found = variables(group)
    has_others = any(path.name not in found for path in _folders(group))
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
    """Each copy that must change when the array `draft` is moved to `path`."""
    for file in copies_of(path):
        if updated := relisted(file, _contents(file), path, draft):
            (rest := _document(file)).pop("consolidated_metadata", None)
            yield Consolidated(file, json.dumps(rest, indent=2) if file.name == _THIRD else None, updated)


def copies_of(path: Where) -> list[Where]:
    """The files that may have a copy of an array's metadata."""
    groups = groups_of(path.parent) if path != path.parent else ()
    return [cast(Where, group / name) for group in groups for name in (_CONSOLIDATED, _THIRD)]


def relisted(file: Place, contents: bytes | None, path: Place, draft: Path | None) -> str | None:
    """The new text of such a file, with the array `draft` at `path`, or with none there.

    It is None for a copy that lacks the array's group, since Zarr opens no store that lists a member without that.
    """
    document, own = _parsed(contents), path.parts[len(file.parent.parts) :]
    if file.name == _THIRD:
        listed = (copy := document.get("consolidated_metadata") or {}).get("metadata", {})
        is_there = bool(copy) and (len(own) == 1 or "/".join(own[:-1]) in listed)
        names = {"/".join(own): _THIRD}
    else:
        listed = document.get("metadata", {})
        is_there = "/".join([*own[:-1], _GROUP]) in listed and (draft is None or format_of(draft) == 2)
        names = {"/".join([*own, name]): name for name in (_ARRAY, _ATTRIBUTES)}
    if not is_there or (draft is None and not names.keys() & listed.keys()):
        return None
    for key, name in names.items():
        if draft is None:
            listed.pop(key, None)
        else:
            listed[key] = _document(draft / name)
    return json.dumps(document, indent=2)
