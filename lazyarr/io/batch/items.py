"""From patterns and paths to the items of a run, each with its name."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from lazyarr.io.files import globbing
from lazyarr.io.files.paths import Place, StorageOptions, is_place, place
from lazyarr.io.files.urls import Url, stamp_of
from lazyarr.io.files.zarr_metadata import is_array as is_zarr_array

_WILDCARDS = re.compile(r"(\*\*/|[*?]+|\[[^\]/]+\])")


class Item(NamedTuple):
    """`name` is the first input's path below the pattern's folder, without its suffix.

    The inputs go to the function by position, or by `keywords`. One that lacks a partner has a `fault`. `stamps` has
    those of the inputs that a bucket's listing gave.
    """

    name: str
    paths: tuple[Place, ...]
    stamps: tuple[str | None, ...]
    keywords: tuple[str, ...] = ()
    fault: str | None = None


class _Match(NamedTuple):
    path: Place
    name: str
    key: object  # equal for partners
    stamp: str | None = None


def find(inputs: Any, output: Place | None, storage_options: StorageOptions) -> list[Item]:
    """Nothing below `output` is an input, unless the inputs' own folder is there too."""
    keywords = tuple(inputs) if isinstance(inputs, Mapping) else ()
    columns = list(inputs.values()) if keywords else list(inputs) if isinstance(inputs, tuple) else [inputs]
    if len(columns) == 1 and not is_place(columns[0]) and isinstance(columns[0], Iterable):
        rows = columns[0] = list(columns[0])
        if rows and all(isinstance(row, tuple | list) and len(row) == len(rows[0]) for row in rows):
            columns = list(map(list, zip(*rows, strict=True)))
    if not columns:
        raise ValueError("Pipeline: there are no inputs")
    columns = [_places(column, storage_options) for column in columns]
    found = [_matches(column, output) for column in columns]
    if len(found) == 1:
        items = [Item(match.name, (match.path,), (match.stamp,), keywords) for match in found[0]]
    else:
        items = _paired(found, columns, keywords)
    owners: dict[str, Item] = {}
    for item in items:
        if (other := owners.setdefault(item.name, item)) is not item:
            raise ValueError(f"Pipeline: {other.paths[0]} and {item.paths[0]} would share the output {item.name!r}")
    return [item._replace(paths=tuple(map(_absolute, item.paths))) for item in items]


def _absolute(path: Place) -> Place:
    """With its own name, even if it is a link."""
    return Path(os.path.realpath(path.parent), path.name) if isinstance(path, Path) else path


def _places(given: Any, storage_options: StorageOptions) -> Place | list[Place]:
    if is_place(given):
        return place("Pipeline", given, storage_options)
    paths = list(given) if isinstance(given, Iterable) else [given]
    if not paths or not all(map(is_place, paths)):
        raise (TypeError if paths else ValueError)("Pipeline: inputs are a pattern, a folder or a list of paths")
    return [place("Pipeline", each, storage_options) for each in paths]


def _paired(found: list[list[_Match]], columns: list[Any], keywords: tuple[str, ...]) -> list[Item]:
    """Patterns pair by what their wildcards match, and lists by position."""
    by_position = not all(map(is_place, columns)) or all(len(each) == 1 and each[0].key is None for each in found)
    if by_position and len(set(map(len, found))) > 1:
        raise ValueError(f"Pipeline: paired lists must be of one length, not {list(map(len, found))}")
    tables: list[dict[object, _Match]] = [{} for _ in found]
    for table, matches in zip(tables, found, strict=True):
        for position, match in enumerate(matches):
            if (other := table.setdefault(position if by_position else match.key, match)) is not match:
                raise ValueError(f"Pipeline: {other.path} and {match.path} would have the same partner")
    items = []
    for key in {key: None for table in tables for key in table}:
        partners = [table[key] for table in tables if key in table]
        lacking = next((column for column, table in zip(columns, tables, strict=True) if key not in table), None)
        fault = lacking and f"{partners[0].path} has no partner in {lacking}"
        paths, stamps = zip(*((each.path, each.stamp) for each in partners), strict=True)
        items.append(Item(partners[0].name, paths, stamps, keywords, fault))
    if all(item.fault for item in items):
        raise ValueError(f"Pipeline: no input has a partner; {items[0].fault}")
    return items


def _matches(given: Place | list[Place], output: Place | None) -> list[_Match]:
    if isinstance(given, list):
        return _as_listed(given)
    whole = given.expanduser() if isinstance(given, Path) else given
    if is_zarr_array(whole) or whole.is_file():
        return [_Match(whole, whole.stem, None)]
    # What exists is no pattern, whatever brackets its name has.
    folders: list[Any] = [whole, *whole.parents]
    home = next((folder for folder in folders if folder.is_dir()), folders[-1])
    pattern = whole.relative_to(home).as_posix() if home != whole else "**/*"
    if isinstance(home, Path):
        paths = _expanded(home, pattern, output if isinstance(output, Path) else None)
        found = dict[PurePosixPath, str | None].fromkeys(PurePosixPath(path.as_posix()) for path in paths)
    else:
        objects = globbing.matches(home, pattern, output).items()
        found = {url.relative_to(home): version and stamp_of({".": version}) for url, version in objects}
    if not found:
        raise FileNotFoundError(f"Pipeline: no file matches {given}")
    return [_Match(home / path, _name(path), _key(path, pattern), found[path]) for path in sorted(found)]


def _as_listed(paths: list[Place]) -> list[_Match]:
    """A bucket is not asked about each."""
    for path in paths:
        is_folder = isinstance(path, Path) and path.is_dir() and not is_zarr_array(path)
        if is_folder or ("*" in str(path) and not path.exists()):
            raise ValueError(f"Pipeline: a list holds files, but {path} is a folder or a pattern; give that alone")
    absolute = [path if isinstance(path, Url) else Path(os.path.abspath(path)) for path in paths]
    plain = list(map(_under_one_root, absolute))
    home = posixpath.commonpath([path.parent for path in plain])
    return [_Match(path, _name(each.relative_to(home)), None) for path, each in zip(absolute, plain, strict=True)]


def _under_one_root(path: Place) -> PurePosixPath:
    """A bucket or a drive is a folder there."""
    if isinstance(path, Url):
        return PurePosixPath("/", path.root.partition("://")[2], path.key)
    return PurePosixPath("/", *re.split(r"[\\:]", path.drive), *path.parts[1:])


def _expanded(home: Path, pattern: str, output: Path | None) -> list[Path]:
    """Files and Zarr arrays, but not what is inside those."""
    paths = sorted(map(Path, set(glob.glob(pattern, root_dir=home, recursive=True))))
    folders = {path for path in paths if (home / path).is_dir()}
    around = folders.union(*(path.parents for path in paths))
    if output is not None and output.is_dir() and not output.samefile(home):
        outputs = {path for path in around if output.samefile(home / path)}
        paths = [path for path in paths if outputs.isdisjoint([path, *path.parents])]
    arrays = {path for path in around if is_zarr_array(home / path)}
    return [path for path in paths if arrays.isdisjoint(path.parents) and (path in arrays or path not in folders)]


def _name(path: PurePosixPath) -> str:
    return path.with_suffix("").as_posix()


def _key(path: PurePosixPath, pattern: str) -> object:
    """What the wildcards match. A suffix that one of them matched does not count."""
    first, *rest = _WILDCARDS.split(pattern)
    pairs = zip(rest[::2], rest[1::2], strict=True)
    expression = re.escape(first) + "".join(_as_group(wildcard) + re.escape(text) for wildcard, text in pairs)
    text = path.as_posix()
    match = re.fullmatch(expression, text, re.S) or re.fullmatch(expression, text, re.S | re.I)  # as Windows globs
    parts = [part for group in (match.groups("") if match else [text]) for part in group.split("/") if part]
    return (*parts[:-1], os.path.splitext(parts[-1])[0]) if parts and rest and not rest[-1] else tuple(parts)


def _as_group(wildcard: str) -> str:
    if wildcard.startswith("**"):
        return "(.*/)?" if wildcard.endswith("/") else "(.*)"
    return "([^/]*)" if "*" in wildcard else f"([^/]{{{len(wildcard) if wildcard[0] == '?' else 1}}})"
